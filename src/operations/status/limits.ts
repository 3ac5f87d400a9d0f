import { type Duration, parseDuration, parseShortDuration, readDuration } from '../../common/duration.js';
import { usageError } from '../../common/errors.js';

const DEFAULT_MAX_AGE = '26h';
const DEFAULT_MAX_BACKLOG_SEGMENTS = 100;

/** The limits beyond which `status` reports a problem. */
export interface StatusLimits {
  /** The oldest that the last backup may be; 26 hours by default. */
  readonly maxAge?: Duration | undefined;
  /** The oldest that the last archived WAL may be. No limit by default, since an idle server archives nothing. */
  readonly maxWalAge?: Duration | undefined;
  /** The oldest that the last drill may be. With it, a cluster that was never drilled is unhealthy. */
  readonly maxDrillAge?: Duration | undefined;
  /** The most segments that may wait in `dir`; 100 by default. */
  readonly maxBacklog?: number | undefined;
}

export interface Thresholds {
  readonly backupSeconds: number;
  readonly walSeconds: number | null;
  readonly drillSeconds: number | null;
  readonly backlogSegments: number;
}

export function readLimits(given: StatusLimits): Thresholds {
  const { maxAge = DEFAULT_MAX_AGE, maxWalAge, maxDrillAge, maxBacklog = DEFAULT_MAX_BACKLOG_SEGMENTS } = given;
  if (!Number.isInteger(maxBacklog) || maxBacklog < 1) {
    throw usageError(`cannot use ${maxBacklog} for maxBacklog`, 'give a whole number of segments, 1 or more');
  }
  const seconds = (option: string, value: Duration, parse = parseShortDuration): number =>
    readDuration(option, value, parse) / 1000;
  return {
    backupSeconds: seconds('maxAge', maxAge),
    walSeconds: maxWalAge === undefined ? null : seconds('maxWalAge', maxWalAge),
    drillSeconds: maxDrillAge === undefined ? null : seconds('maxDrillAge', maxDrillAge, parseDuration),
    backlogSegments: maxBacklog,
  };
}
