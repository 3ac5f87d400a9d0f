import { usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import type { Restraint } from '../../job/job.js';
import { checkTarget, type RecoveryOptions } from '../../recovery/target.js';
import type { Tuning } from '../../workers/memory-plan.js';
import type { PrepareOptions } from '../restore/prepare.js';

const PORT_MAX = 65_535;

/** What `serve` and `mount` both take. */
export interface OnDemandOptions
  extends JobOptions,
    Pick<PrepareOptions, 'repo' | 'source' | 'keyFile' | 'passphrase'>,
    Pick<Tuning, 'readers' | 'maxMemory'>,
    Pick<Restraint, 'maxReadRate'> {
  /** An empty directory, or one that does not exist yet. */
  readonly dir: string;
  /** Bytes on disk for fetched pages that nobody has changed. The default is a quarter of what is free. */
  readonly maxCache?: number | undefined;
}

/** Which backup `serve` starts a server on, at which moment, and whether the directory is to last. */
export interface ServeOptions
  extends OnDemandOptions,
    Omit<RecoveryOptions, 'standby'>,
    Pick<PrepareOptions, 'backup' | 'tablespaceMap' | 'walDir' | 'keepArchiving' | 'pgBin'> {
  /** Run with the original's configuration, and download the rest meanwhile. Given again, it resumes. */
  readonly fill?: boolean | undefined;
  /** Without `fill`, listen on this port of localhost too. With it, the port in place of the original's. */
  readonly port?: number | undefined;
  readonly onReady?: ((server: ServedServer) => void) | undefined;
  /** The download has ended, so the directory is an ordinary cluster from its next start on. */
  readonly onFilled?: (() => void) | undefined;
  /** With `fill`, hears each line that the server writes to its standard error. */
  readonly onLog?: ((line: string) => void) | undefined;
}

/** A server that `serve` has started, and how to connect to it. */
export interface ServedServer {
  /** A socket's directory, or else an address. */
  readonly host: string;
  readonly port: number;
  /** A superuser, if the files show one. */
  readonly user: string | null;
  readonly id: string;
  readonly source: string;
  readonly dir: string;
  /** The last time that was recovered, and the timeline on which the server went on from there. */
  readonly reachesTime: string;
  readonly timeline: number;
  readonly fill: boolean;
  /** It goes on with an earlier fill, and has all that was committed there. */
  readonly resumed: boolean;
  /** It is a sealed copy: it archives nothing and runs no subscription. */
  readonly sealed: boolean;
  /** How long it took to get here. */
  readonly seconds: number;
}

export function checkServeOptions(options: ServeOptions): void {
  const { fill, keepArchiving, maxCache, port } = options;
  checkTarget(options);
  if (keepArchiving && !fill) {
    throw usageError(
      '--keep-archiving needs --fill, since the directory is thrown away without it',
      'give both to replace the original, or neither to look at a copy',
    );
  }
  if (fill && maxCache !== undefined) throw usageError('--fill keeps every page', 'leave out --max-cache');
  if (port !== undefined && !(Number.isInteger(port) && port > 0 && port <= PORT_MAX))
    throw usageError(`a port cannot be ${port}`, `choose a whole number from 1 to ${PORT_MAX}`);
}
