import type { Writable } from 'node:stream';
import { BackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import type { Restraint } from '../../job/job.js';
import { parseConninfo } from '../../postgres/client/conninfo.js';
import { checkTarget, type RecoveryOptions } from '../../recovery/target.js';
import type { Tuning } from '../../workers/memory-plan.js';
import type { LiveServerOptions } from '../archive-latest.js';
import type { PrepareOptions } from '../restore/prepare.js';
import type { Purpose } from '../scratch/workspace.js';
import { parseSelection, type Selection } from './selection.js';

export const EXTRACT: Purpose = {
  command: 'extract',
  unavailable: (why, hint) => new BackupError('EXTRACT_FAILED', `cannot extract: ${why}`, { hint }),
};

// pg_dump takes any unique start of a long option, and short ones in a bunch.
const OURS_TO_GIVE: readonly (readonly [argument: RegExp, ours: string])[] = [
  [/^(-[aBbcCOsvx]*f|--fil?e?(=|$))/, '--output'],
  [/^(-[aBbcCOsvx]*t|--ta)/, '--table'],
  [/^(-[aBbcCOsvx]*n|--schema(=|$))/, '--schema'],
  [/^(-[aBbcCOsvx]*[dhpU]|--(db|ho|po|usern))/, '--dbname, which names the database in the backup'],
];
const PLANS_QUERIES = /^--(ins|col|att|rows)/;
const DUMPS_LARGE_OBJECTS = /^(-[aBcCOsvx]*b|--(bl|la))/;

/** Which tables `extract` gets back, as of when, and where they go. */
export interface ExtractOptions
  extends JobOptions,
    LiveServerOptions,
    Pick<Restraint, 'pace' | 'maxReadRate' | 'maxReadIops' | 'timeout'>,
    Tuning,
    Omit<RecoveryOptions, 'standby'>,
    Pick<PrepareOptions, 'repo' | 'keyFile' | 'passphrase' | 'backup' | 'pgBin'> {
  /** Names as in SQL, with `*` and `?` as in pg_dump. Each brings its partitions and heirs. */
  readonly table?: string | readonly string[] | undefined;
  /** The same for schemas. With neither, it is the whole database. */
  readonly schema?: string | readonly string[] | undefined;
  /** A path, which is replaced only by a whole dump, or a stream, which is ended unless it is standard output. */
  readonly output?: string | Writable | undefined;
  /** More arguments for pg_dump. */
  readonly dumpArguments?: readonly string[] | undefined;
  /** In place of `output`: a connection string or URL. The rows go into new tables in a new schema there. */
  readonly into?: string | undefined;
  /** The directory under which to restore. The default is $TMPDIR, or else /var/tmp. */
  readonly scratch?: string | undefined;
}

/** What is asked for, checked. */
export interface Request extends Selection {
  /** Undefined stands for the only one that there is. */
  readonly database: string | undefined;
  /** The rows are read by SELECT, whose planner opens every index. */
  readonly needsIndexes: boolean;
  readonly needsLargeObjects: boolean;
}

export function readRequest(options: ExtractOptions): Request {
  const { output, into, dumpArguments = [], dbname } = options;
  checkTarget(options);
  if ((output === undefined) === (into === undefined))
    throw usageError('extract needs one place for its result', 'give either --output or --into');
  if (into !== undefined && dumpArguments.length > 0)
    throw usageError('--into does not run pg_dump', 'leave out the arguments after --');
  for (const argument of dumpArguments) {
    const [, ours] = OURS_TO_GIVE.find(([pattern]) => pattern.test(argument)) ?? [];
    if (ours)
      throw usageError(
        `pg_dump cannot be given ${argument.replace(/(?<=^-[aBbcCOsvx]*[ftndhpU]|=).*/s, '')} here`,
        `before the --, use ${ours}`,
      );
  }
  return {
    ...parseSelection([options.table ?? []].flat(), [options.schema ?? []].flat()),
    database: dbname === undefined ? undefined : parseConninfo(dbname, {}).dbname,
    needsIndexes: dumpArguments.some((argument) => PLANS_QUERIES.test(argument)),
    needsLargeObjects: dumpArguments.some((argument) => DUMPS_LARGE_OBJECTS.test(argument)),
  };
}
