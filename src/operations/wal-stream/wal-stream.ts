import { readdir } from 'node:fs/promises';
import { getPriority } from 'node:os';
import { FrameCodec } from '../../codec/frame-codec.js';
import { checkCompressLevel } from '../../codec/zstd.js';
import { TIMED_OUT, within } from '../../common/async.js';
import { type Duration, parseShortDuration, readDuration } from '../../common/duration.js';
import { usageError } from '../../common/errors.js';
import { encodePath, resolveExisting } from '../../common/paths.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, runJob } from '../../job/job.js';
import { startSubJob } from '../../job/sub-jobs.js';
import { listThreads, setThreadClass } from '../../linux/scheduling.js';
import { openWalRepositories, requireRepositories, workingRepository } from '../../mirrors/mirror-set.js';
import { inspectDataDirectory } from '../../postgres/data-directory.js';
import { checkSourceName, identifySource } from '../../repository/format/source-identity.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { rememberDerivedKeys } from '../../repository/keys/key-slot.js';
import { refusePlainByMistake } from '../../repository/plain-choice.js';
import { WalEncoder } from './encoder.js';
import { Feed } from './feed.js';
import { followServer } from './follow-server.js';
import { Lane, type LaneContext } from './lane.js';
import { serviceLog } from './log.js';
import { retireStream } from './retire.js';

const INTERVAL_MS = { usual: 1000, min: 10, max: 3_600_000 };
/** Against one busy process, this still gets a quarter of a CPU. */
const NICE = 5;
/** How long a service that is stopped may take to store what it has received. */
const LAST_PIECE_MS = 3000;

/** The server that `walStream` follows, and where its WAL goes. */
export interface WalStreamOptions extends Omit<JobOptions, 'onProgress'>, KeyOptions {
  /** The server's data directory. */
  readonly dir: string;
  /** Those of `archive_command`. They must exist. Each is required unless it is marked `optional`. */
  readonly repos: readonly RepositoryInput[];
  /** Tells this source from clones that share its system identifier. */
  readonly source?: string | undefined;
  /** A connection string or URL, for what the data directory does not tell. */
  readonly dbname?: string | undefined;
  /** A zstd level. */
  readonly compressLevel?: number | undefined;
  /** The least time between two writes to a repository. 1 second by default. */
  readonly interval?: Duration | undefined;
  /** Be a synchronous standby: store at once, and confirm what is durable in the required repositories. */
  readonly synchronous?: boolean | undefined;
  /** Stream nothing, but note that this source has stopped streaming on purpose. */
  readonly retire?: boolean | undefined;
  /** Hears, in a sentence, when the service begins to stream or to wait. */
  readonly onChange?: ((change: string) => void) | undefined;
}

/** What `walStream` did until it was stopped. */
export interface WalStreamResult {
  /** In all repositories together. Whole segments are not counted. */
  readonly pieces: number;
  readonly bytesStored: number;
  readonly seconds: number;
  readonly warnings: string[];
}

/** Stores the unfinished segment's new WAL until `signal` stops it, and then resolves. */
export function walStream({ signal, ...options }: WalStreamOptions): Promise<WalStreamResult> {
  return runJob({ onWarning: options.onWarning, signal: options.retire ? signal : undefined }, async (job) => {
    const intervalMs = intervalOf(options);
    checkSourceName(options.source);
    checkCompressLevel(options.compressLevel);
    const inputs = requireRepositories(options.repos);
    refusePlainByMistake(inputs, options);
    if (!options.dir) throw usageError('no directory was given', 'name the data directory');
    const { real: dir } = await resolveExisting(options.dir);
    const cluster = await inspectDataDirectory(dir);
    // Patroni fills an empty one later.
    if (!cluster && (options.retire || (await readdir(encodePath(dir))).length > 0))
      throw usageError(`${dir} is not a data directory`, "name the server's (SHOW data_directory)");

    const naming = startSubJob(job);
    const mirrors = await openWalRepositories(naming, inputs, options, () => ({}));
    const totals = { pieces: 0, bytesStored: 0 };
    if (cluster && options.retire) {
      const { id: source } = identifySource({ systemId: cluster.control.systemId, dir }, '', options.source);
      for (const mirror of mirrors) {
        const bytes = await retireStream(workingRepository(mirror), { cluster, source });
        [totals.pieces, totals.bytesStored] = [totals.pieces + Math.sign(bytes), totals.bytesStored + bytes];
      }
    } else {
      await naming.end();
      if (options.ownsProcess) rememberDerivedKeys();
      // Queries come first, unless they are waiting for it.
      if (options.ownsProcess && intervalMs > 0)
        for (const { id } of listThreads()) setThreadClass(id, 'batch', Math.max(NICE, getPriority()), true);
      const encoder = new WalEncoder(new FrameCodec({ level: options.compressLevel }));
      const context = { feed: new Feed(), encoder, options, intervalMs, totals, ...serviceLog(job, options) };
      const lanes = mirrors.map((mirror, number) => new Lane(inputs[number] as RepositoryInput, mirror, context));
      await runService(job, lanes, context, { ...options, dir, signal });
    }
    return { ...totals, seconds: job.seconds, warnings: job.warnings };
  });
}

async function runService(
  job: Job,
  lanes: readonly Lane[],
  context: LaneContext,
  { dir, source, dbname, signal }: WalStreamOptions,
): Promise<void> {
  const storage = startSubJob(job);
  const storing = Promise.all(
    lanes.map((lane) => lane.run(storage.signal).catch((error: unknown) => storage.signal.aborted || job.fail(error))),
  );
  try {
    const stop = AbortSignal.any(signal ? [job.signal, signal] : [job.signal]);
    await followServer({ ...context, dir, source, dbname, lanes }, stop);
    job.signal.throwIfAborted();
    context.feed.end();
    if ((await within(LAST_PIECE_MS, storing)) === TIMED_OUT)
      job.warn('the service stopped before the last WAL that it had received was stored');
  } finally {
    storage.fail(new Error('the service has stopped'));
    await storing;
  }
}

/** Zero if it is synchronous. */
function intervalOf({ interval, synchronous }: Omit<WalStreamOptions, 'signal'>): number {
  const intervalMs = readDuration('interval', interval ?? INTERVAL_MS.usual, parseShortDuration);
  if (intervalMs >= INTERVAL_MS.min && intervalMs <= INTERVAL_MS.max) return synchronous ? 0 : intervalMs;
  throw usageError(
    `an interval of ${intervalMs / 1000} s is out of range`,
    'give one from 0.01s to 1h; to lose nothing, use --synchronous',
  );
}
