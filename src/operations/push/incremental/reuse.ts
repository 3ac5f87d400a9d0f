import type { Job } from '../../../job/job.js';
import type { DamageError } from '../../../repository/format/damage.js';
import type { Extent } from '../../../repository/format/json.js';
import { spanBytes, spansIn } from '../../../repository/format/layout.js';
import type { ChangeMethod } from '../../../repository/format/manifest.js';
import type { RecordedJob } from '../../../repository/leases/records.js';
import type { ListedBackup, Repository } from '../../../repository/repository.js';
import type { FileEntry } from '../../../repository/spans/file-list.js';
import type { ClusterStart, Source, SourceEntry, SourceFile } from '../source/source.js';
import { type ChangeFinder, chooseChanges, looksTheSame } from './changes.js';
import { PackHealth } from './pack-health.js';
import { chooseParent, type Parent, TreeCursor } from './parent.js';
import { Reread } from './reread.js';
import { readSavedSpans, type SavedSpan } from './resume.js';
import { FROM_SCRATCH, originOf, type SpanOrigin, withoutLargeIndexes, withReread } from './span-origin.js';

/** Each attempt got further than the last or started over, so a few cover nearly all that was uploaded. */
const ATTEMPTS_RESUMED_MAX = 4;
const CLOCK_TOLERANCE_MS = 5 * 60_000;

/** Gives the origin of each of a file's spans. It must hear of other entries too. */
export type OriginFinder = (entry: SourceEntry) => Promise<SpanOrigin[]>;

export interface ReuseOptions {
  readonly repository: Repository;
  readonly sourceId: string;
  readonly source: Source;
  readonly start: ClusterStart | null;
  /** The source's, oldest first. */
  readonly backups: readonly ListedBackup[];
  /** The jobs that were found after this one had taken its lease. */
  readonly others: readonly RecordedJob[];
  mayResume(): Promise<boolean>;
  /** By the store's clock. */
  readonly now: Date;
  readonly packAgeMaxMs: number;
  readonly full: boolean;
  readonly changes: ChangeMethod | 'auto';
}

/** All that a repository holds which a push need not store again: its parent, and the uploads of interrupted pushes. */
export class Reuse {
  readonly parent: Parent | null;
  readonly changes: ChangeFinder | null;
  /** Null when there is nothing to build on. */
  readonly health: PackHealth | null;
  readonly reread: Reread | null;
  readonly #attempts: readonly AsyncIterable<SavedSpan>[];

  private constructor(
    { parent, changes, health }: Pick<Reuse, 'parent' | 'changes' | 'health'>,
    attempts: readonly AsyncIterable<SavedSpan>[],
  ) {
    this.parent = parent;
    this.changes = changes;
    this.health = health;
    this.reread = parent && new Reread(parent.manifest);
    this.#attempts = attempts;
  }

  static async find({ warn }: Job, options: ReuseOptions): Promise<Reuse> {
    const { repository, sourceId, source, start, backups, others, full } = options;
    const onDamage = ({ message }: DamageError): void => warn(`${message}; this backup does without it`);
    const parent = full ? null : await chooseParent(repository, backups, start, onDamage);
    if (parent) warnOfClocks(parent, warn);
    const interrupted = resumable(others, backups.at(-1)?.committedAt);
    const attempts = interrupted.length > 0 && (await options.mayResume()) ? interrupted : [];
    if (!parent && attempts.length === 0) return new Reuse({ parent, changes: null, health: null }, []);

    const [health, changes] = await Promise.all([
      PackHealth.scan(repository, sourceId, parent?.manifest.contents, options),
      parent && chooseChanges({ source, start, parent, wanted: options.changes, warn }),
    ]);
    if (health.lostByParent > 0) {
      warn(
        `${health.lostByParent} of the packs of backup ${parent?.listed.id} are missing or damaged; this backup does without them, and \`direct-backup verify\` shows which older ones are affected`,
      );
    }
    if (health.offlineOfParent > 0) {
      warn(
        `${health.offlineOfParent} of the packs of backup ${parent?.listed.id} are in an archive storage class, and cannot be read now; this backup does without them, but keep lifecycle rules from archiving this repository`,
      );
    }
    const saved = attempts.map((job) => readSavedSpans(repository, job));
    return new Reuse({ parent, changes, health }, saved);
  }

  /** For the files of the tree, in the order of the walk. */
  ofTree(): OriginFinder {
    const find = this.parent?.walk();
    // Notes that are gone or damaged only mean less to resume from.
    const cursors = this.#attempts.map((attempt) => new TreeCursor(attempt, () => {}));
    return async (file) => {
      // Asked in any case, so that the chunk of the parent's list that holds this entry is known.
      const before = await find?.(file.path);
      if (file.type !== 'file') return [];
      const saved = new Map<number, SavedSpan>();
      for (const cursor of cursors) {
        for (const span of await cursor.take(file.path)) if (span.isFull || this.parent) saved.set(span.span, span);
      }
      const origins = this.#fromParent(file, before, this.changes);
      return origins.map((origin, span) => this.#fromAttempt(file, saved.get(span), origin));
    };
  }

  /** For what is read after the tree, which is always compared by content. */
  async ofClosing(): Promise<OriginFinder> {
    const files = await this.parent?.closingFiles();
    return async (file) => (file.type === 'file' ? this.#fromParent(file, files?.get(file.path), null) : []);
  }

  /** Where this very chunk of a file list is stored already. */
  readonly findChunk = (chunk: Buffer): Extent | undefined => {
    const extent = this.parent?.findChunk(chunk);
    return extent && !this.health?.isAbandoned(extent[0]) ? extent : undefined;
  };

  #fromParent(file: SourceFile, before: FileEntry | undefined, changes: ChangeFinder | null): SpanOrigin[] {
    return Array.from({ length: spansIn(file.size) }, (_, span) => {
      const stored = before?.spans[span];
      if (!before || !stored || !this.health) return FROM_SCRATCH;
      const copy = {
        key: `${file.path}\0${span}`,
        layers: stored.layers,
        bytesBefore: spanBytes(before.size, span),
        bytes: spanBytes(file.size, span),
        // Bad pages are looked at again, and so are reported for as long as they stay bad.
        changed: stored.damaged || !changes ? null : changes.rangesOf(file, before, span),
        isAtRest: looksTheSame(file, before),
      };
      const origin = originOf(copy, this.health);
      const reread = this.reread?.rangesOf(file.path, span, copy.bytes) ?? [];
      return reread.length > 0 ? withReread(origin, reread) : withoutLargeIndexes(origin);
    });
  }

  // The attempt began at another LSN, so only comparing every page makes its layers safe to use.
  #fromAttempt(file: SourceFile, saved: SavedSpan | undefined, otherwise: SpanOrigin): SpanOrigin {
    if (!saved || !this.health || otherwise.cause === 'inherited') return otherwise;
    const { layers, span, bytes: bytesBefore } = saved;
    const bytes = spanBytes(file.size, span);
    const origin = originOf({ key: '', layers, bytesBefore, bytes, changed: null, isAtRest: true }, this.health);
    return origin.inheritance ? { ...origin, cause: 'resuming' } : otherwise;
  }
}

function warnOfClocks({ manifest: { summary } }: Parent, warn: Job['warn']): void {
  if (Date.parse(summary.finishedAt) <= Date.now() + CLOCK_TOLERANCE_MS) return;
  warn(
    `the previous backup, from ${summary.host}, is dated ${summary.finishedAt}, which is in the future here; check the clocks`,
  );
}

/** Oldest first. A prune that is under way may be deleting what they left. */
function resumable(others: readonly RecordedJob[], lastCommit: Date | undefined): RecordedJob[] {
  if (others.some(({ kind, state }) => kind === 'prune' && state === 'live')) return [];
  return others
    .filter(({ kind, state, notes }) => kind === 'push' && state === 'over' && notes.length > 0)
    .filter(({ lastSeenAt }) => lastSeenAt >= (lastCommit ?? 0))
    .sort((a, b) => a.lastSeenAt.getTime() - b.lastSeenAt.getTime())
    .slice(-ATTEMPTS_RESUMED_MAX);
}
