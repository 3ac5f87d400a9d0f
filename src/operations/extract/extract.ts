// Tables as they were at a target, without the rest of the cluster:
//   needs.ts     guesses their files from the backup's catalogs
//   attempt.ts   restores those, replays, and asks the server whether they were all
//   dump.ts      runs pg_dump on it, or
//   load.ts      copies the rows into a live database
import { type Job, runJob } from '../../job/job.js';
import type { Programs } from '../../server/programs.js';
import { archiveLatestWal } from '../archive-latest.js';
import type { Recovery } from '../restore/recovery/setup.js';
import { attempt, explain } from './attempt.js';
import { dump, openOutput } from './dump.js';
import { type LiveDatabase, type Loaded, load, reachLive } from './load.js';
import { Needs } from './needs.js';
import { EXTRACT, type ExtractOptions, readRequest } from './options.js';
import { nameOf } from './selection.js';

/** One finds the database's files, one the tables', and the rest are for catalogs that the guess has missed. */
const REPLAYS_MAX = 6;

/** What `extract` got back. */
export interface ExtractResult {
  readonly id: string;
  readonly source: string;
  readonly database: string;
  /** As SQL spells them, with their schemas. Partitions are among them. */
  readonly tables: readonly string[];
  readonly recovery: Pick<Recovery, 'target' | 'timeline' | 'segments' | 'reachesTime'>;
  /** The dump's path. Null for a stream, and with `into`. */
  readonly output: string | null;
  /** Null without `into`. */
  readonly into: Loaded | null;
  /** Of the backup's files, before compression, in all the replays together. */
  readonly bytesRestored: number;
  readonly replays: number;
  readonly seconds: number;
  readonly warnings: readonly string[];
}

export function extract(given: ExtractOptions): Promise<ExtractResult> {
  return runJob({ ...given, onProgress: undefined }, async (job) => {
    const request = readRequest(given);
    const { into, dir, dumpArguments = [] } = given;
    const output = given.output === undefined ? null : await openOutput(job, given.output);
    const options = { ...given, source: await archiveLatestWal(job, given) };
    const needs = new Needs(request);
    let live: LiveDatabase | undefined;
    const onPlanned = async (programs: Programs): Promise<void> => {
      if (into !== undefined) live ??= await reachLive(job, programs, { into, dir, database: needs.database });
    };
    let bytesRestored = 0;

    const tryOnce = async (part: Job): Promise<Omit<ExtractResult, 'replays' | 'seconds' | 'warnings'> | null> => {
      const { result, recovered } = await attempt(part, { options, request, needs, onPlanned });
      bytesRestored += result.bytesTotal;
      if (!recovered) return null;
      if (output)
        await dump(part, recovered, request, output, dumpArguments).catch((error) => Promise.reject(explain(error)));
      const { target, timeline, segments, reachesTime } = result.recovery as Recovery;
      return {
        id: result.id,
        source: result.source,
        database: needs.database,
        tables: recovered.relations.filter(({ kind }) => 'rp'.includes(kind)).map(nameOf),
        recovery: { target, timeline, segments, reachesTime },
        output: output?.path ?? null,
        into: live ? await load(part, recovered, request, live).catch((error) => Promise.reject(explain(error))) : null,
        bytesRestored,
      };
    };
    for (let replays = 1; replays <= REPLAYS_MAX; replays++) {
      const done = await runJob({ signal: job.signal, onWarning: job.warn }, tryOnce);
      if (done) return { ...done, replays, seconds: job.seconds, warnings: job.warnings };
    }
    throw EXTRACT.unavailable(
      `files were still lacking after ${REPLAYS_MAX} replays`,
      'extract the whole database, or use `direct-backup restore --database`',
    );
  });
}
