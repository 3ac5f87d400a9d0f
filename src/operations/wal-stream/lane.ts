import { setTimeout as sleep } from 'node:timers/promises';
import { WalStream } from '../../archive/stream/stream.js';
import { untilAborted } from '../../common/async.js';
import { hasCode, toBackupError } from '../../common/errors.js';
import { type Job, runJob } from '../../job/job.js';
import type { RepositoryInput } from '../../repository/input.js';
import { directoryOf, type OpenOptions, openRepository } from '../../repository/open.js';
import { RETRY_POLICIES } from '../../storage/retry.js';
import { ArchiveFiller } from './archive-filler.js';
import type { WalEncoder } from './encoder.js';
import type { Feed } from './feed.js';
import type { OpenSegment } from './open-segment.js';
import { PieceStarts } from './piece-starts.js';
import type { Reception } from './reception.js';

/** Each try costs requests, and a mistake waits for a person. */
const RETRY_MS = { outage: 1000, mistake: 10_000 };
/** Between pieces that hold nothing. */
const EMPTY_INTERVAL_MS_MIN = 1000;
/** Trying again would not mend these. They stop a service that has stored nothing in a required repository yet. */
const MISTAKES = [
  'USAGE',
  'SOURCE_NOT_FOUND',
  'REPOSITORY_NOT_FOUND',
  'STORAGE_NOT_FOUND',
  'STORAGE_DENIED',
  'KEY_REQUIRED',
  'KEY_UNEXPECTED',
  'KEY_WRONG',
  'KEY_UNUSABLE',
  'PERMISSION_DENIED',
  'STORAGE_CERTIFICATE',
  'REPOSITORY_UNSUITABLE',
  'FORMAT_UNSUPPORTED',
  'WAL_CONFLICT',
] as const;

/** What the lanes of a service share. */
export interface LaneContext {
  readonly feed: Feed;
  readonly encoder: WalEncoder;
  readonly options: OpenOptions;
  /** Zero for a synchronous service. */
  readonly intervalMs: number;
  readonly totals: { pieces: number; bytesStored: number };
  warn(warning: string): void;
  note(text: string): void;
}

/** How far one repository has got with a reception. */
interface Progress {
  readonly reception: Reception;
  readonly filler: ArchiveFiller;
  readonly stream: WalStream;
  /** The segment that it stores pieces of. All before it is archived. */
  reached?: OpenSegment;
  starts: PieceStarts;
}

/** The way into one repository. Each goes at its own pace, so that an outage of one costs the others nothing. */
export class Lane {
  readonly url: string;
  readonly optional: boolean;
  /** That of the repository, once it has been opened. */
  identity: string | null = null;
  isFailing = false;
  readonly #input: RepositoryInput;
  readonly #context: LaneContext;
  #progress: Progress | null = null;
  #hasStored = false;
  #storedAtMs = Number.NEGATIVE_INFINITY;

  constructor(input: RepositoryInput, { url, optional }: Pick<Lane, 'url' | 'optional'>, context: LaneContext) {
    this.url = url;
    this.optional = optional;
    this.#input = input;
    this.#context = context;
  }

  /** All WAL before this position is durable here. Zero until that is known. */
  durableLsn(reception: Reception): bigint {
    const progress = this.#progress;
    const reached = progress?.reception === reception && progress.reached;
    return reached ? reached.startLsn + BigInt(progress.starts.end) : 0n;
  }

  /** Whether it has archived this very segment. Null if it has yet to come to it. */
  hasArchived(reception: Reception, name: string): boolean | null {
    const filler = this.#progress?.reception === reception ? this.#progress.filler : null;
    if (filler?.archived.includes(name)) return true;
    return this.isFailing || (filler?.reached && filler.reached.name > name) ? false : null;
  }

  /** Resolves once the feed has ended and all of it is stored. */
  async run(signal: AbortSignal): Promise<void> {
    const { feed, warn } = this.#context;
    for (;;) {
      try {
        return await runJob({ signal, onWarning: warn }, (job) => this.#store(job));
      } catch (thrown) {
        const error = toBackupError(thrown, signal);
        const isMistake = !this.#hasStored && !this.optional && hasCode(error, ...MISTAKES);
        if (signal.aborted || isMistake) throw error;
        [this.isFailing, this.#progress] = [true, null];
        warn(`no WAL is reaching ${this.url}: ${error.message}; ${error.hint}`);
        if (feed.isEnding) return;
        await sleep(RETRY_MS[hasCode(error, ...MISTAKES) ? 'mistake' : 'outage'], undefined, { signal });
      }
    }
  }

  async #store(job: Job): Promise<void> {
    const { feed, encoder, options, intervalMs, warn } = this.#context;
    const opened = await openRepository(job, this.#input, options, RETRY_POLICIES.walStream);
    const { repository } = opened;
    await repository.mustExist();
    this.identity = repository.unlocker.identity;
    // A write to the empty mount point of a volume that has gone would succeed.
    const confirm = directoryOf(opened).length > 0 ? () => repository.mustExist() : undefined;
    for (;;) {
      const { reception } = feed;
      if (reception && this.#progress?.reception !== reception) {
        const stream = new WalStream(repository, reception.source, reception.cluster.version, encoder.codec);
        const filler = new ArchiveFiller(opened, reception, encoder, warn);
        this.#progress = { reception, filler, stream, starts: new PieceStarts() };
      }
      const progress = this.#progress;
      const segment = progress?.reception.segment;
      if (progress && segment && progress.reached !== segment) {
        await progress.filler.fillUpTo(segment);
        [progress.reached, progress.starts] = [segment, new PieceStarts()];
        progress.reception.onDurable();
      }
      const hasWal = !!progress && !!segment && segment.end > progress.starts.end;
      const isWanted = hasWal || progress?.starts.count === 0;
      const gapMs = hasWal ? intervalMs : Math.max(intervalMs, EMPTY_INTERVAL_MS_MIN);
      const waitMs = isWanted ? this.#storedAtMs + gapMs - performance.now() : Number.POSITIVE_INFINITY;
      if (progress && isWanted && (waitMs <= 0 || feed.isEnding)) await this.#storePiece(progress, confirm);
      else if (feed.reception?.segment !== segment) continue;
      else if (feed.isEnding) return;
      else await untilAborted(feed.wait(waitMs, !hasWal), job.signal);
    }
  }

  /** It is empty if the server has moved on meanwhile, and then only shows that the service is at work. */
  async #storePiece(
    { reception, reached: segment, stream, starts }: Progress,
    confirm?: () => Promise<void>,
  ): Promise<void> {
    const { intervalMs, totals, note } = this.#context;
    if (!segment) return;
    this.#storedAtMs = performance.now();
    await segment.notePrevious();
    const { name, run, end } = segment;
    const start = starts.startFor(end);
    const bytes = await stream.store({ segment: name, start, end, run, intervalMs }, segment.contentFrom(start));
    await confirm?.();
    starts.noteStored(end);
    reception.onDurable();
    totals.pieces++;
    totals.bytesStored += bytes;
    if (this.isFailing) note(`WAL is reaching ${this.url} again`);
    [this.isFailing, this.#hasStored] = [false, true];
  }
}

/** What holds for the repositories that count: all that are required, or if none is, any one. */
export function essentialOf(lanes: readonly Lane[]): { readonly lanes: readonly Lane[]; readonly needsAll: boolean } {
  const required = lanes.filter(({ optional }) => !optional);
  return required.length > 0 ? { lanes: required, needsAll: true } : { lanes, needsAll: false };
}
