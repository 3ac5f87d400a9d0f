import pLimit from 'p-limit';
import type { ArchivedFile, WalArchive } from '../../archive/archive.js';
import { walKeptFor } from '../../archive/retention.js';
import { compareWal, lastSharedSegment } from '../../archive/sync.js';
import type { Timelines } from '../../archive/timelines.js';
import { hash128 } from '../../codec/hash.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { isHistoryName } from '../../postgres/wal/segment.js';
import { DamageError, OfflineError, onlyDamage } from '../../repository/format/damage.js';
import { type CopyContext, Fault } from './context.js';

/** Brings files of one archive to the destination, and remembers which of them are not there and sound. */
export class WalCopier {
  readonly faults = new Map<string, Fault>();
  readonly #context: CopyContext;
  readonly #target: WalArchive;
  readonly #offered: ReadonlyMap<string, ArchivedFile>;
  /** Stored sizes at the destination. */
  readonly #sizes: Map<string, number>;
  /** Those there that cannot be read now. They are not replaced, since nothing shows whose WAL they hold. */
  readonly #offline: ReadonlyMap<string, OfflineError>;
  /** Those that this copy has stored, or has read back from the destination. */
  readonly #proven = new Set<string>();
  /** Set once the two archives turn out to be of different copies of a cluster. Nothing more is sent then. */
  #conflict: Fault | undefined;

  static async open(context: CopyContext, target: WalArchive, offered: readonly ArchivedFile[]): Promise<WalCopier> {
    const copier = new WalCopier(context, target, offered, await target.list());
    // A clone's later segments would take the names that the destination's own cluster is about to archive.
    const names = offered.map(({ name }) => name);
    const shared = lastSharedSegment(names, (name) => copier.has(name) && !copier.#isOffline(name));
    if (shared && names.some((name) => !copier.has(name))) await copier.#compare(shared);
    return copier;
  }

  private constructor(
    context: CopyContext,
    target: WalArchive,
    offered: readonly ArchivedFile[],
    there: readonly ArchivedFile[],
  ) {
    this.#context = context;
    this.#target = target;
    this.#offered = new Map(offered.map((file) => [file.name, file]));
    this.#sizes = new Map(there.map(({ name, bytes }) => [name, bytes]));
    this.#offline = new Map(there.flatMap(({ name, fault }) => (fault instanceof OfflineError ? [[name, fault]] : [])));
  }

  has(name: string): boolean {
    return this.#sizes.has(name);
  }

  /** Sends those that are missing, in order. One that is there with another size is compared instead. */
  async send(files: readonly ArchivedFile[]): Promise<void> {
    const differing = files.filter(({ name, bytes }) => this.#sizes.get(name) !== bytes || this.#offline.has(name));
    await pLimit(this.#context.tasksAtOnce).map(differing, (file) =>
      this.has(file.name) ? this.#compare(file.name) : this.#send(file),
    );
  }

  /** Throws a Fault unless the destination has these files. With `readsBack`, their names are not proof enough. */
  async require(names: readonly string[], readsBack: boolean): Promise<void> {
    const unproven = names.filter((name) => this.has(name) && !this.#proven.has(name) && !this.faults.has(name));
    const doubted = unproven.filter((name) => readsBack || this.#offline.has(name));
    await pLimit(this.#context.tasksAtOnce).map(doubted, (name) => this.#compare(name));
    for (const name of names) {
      const fault = this.faults.get(name);
      if (fault) throw fault;
      if (!this.has(name))
        throw new Fault(this.#context.from, new DamageError(this.#target.objectOf(name), 'it is missing'));
    }
  }

  #isOffline(name: string): boolean {
    return this.#offline.has(name) || this.#offered.get(name)?.fault instanceof OfflineError;
  }

  async #send({ name, object, bytes, fault }: ArchivedFile): Promise<void> {
    if (this.#conflict) return void this.faults.set(name, this.#conflict);
    const { job, from, workers, sent } = this.#context;
    if (fault instanceof OfflineError) return void this.faults.set(name, new Fault(from, fault));
    const { damage, isTaken } = await workers.run({ kind: 'wal', object, bytes });
    job.advance(bytes);
    // One that was listed and is gone has been pruned. Any backup that needs it says so.
    if (damage?.isMissing) return;
    if (damage) return void this.faults.set(name, new Fault(from, damage));
    if (isTaken) {
      // The archiver, or another copy, came first.
      const content = await this.#target.read(name).catch((error: unknown) => this.#noteDamage(name, error));
      if (!content) return;
      this.#sizes.set(name, bytes);
      return this.#compareHash(name, hash128(content).toString('hex'));
    }
    this.#sizes.set(name, bytes);
    this.#proven.add(name);
    sent.walFiles++;
    sent.bytes += bytes;
  }

  async #compare(name: string): Promise<void> {
    const { to, workers } = this.#context;
    const offline = this.#offline.get(name);
    if (offline) return void this.faults.set(name, new Fault(to, offline));
    const stored = { object: this.#target.objectOf(name), bytes: this.#sizes.get(name) ?? 0 };
    const { damage, hash } = await workers.run({ kind: 'hash wal', end: 'to', ...stored });
    if (damage) this.faults.set(name, new Fault(to, damage));
    else await this.#compareHash(name, hash);
  }

  async #compareHash(name: string, found: string | undefined): Promise<void> {
    const { to, workers } = this.#context;
    const offered = this.#isOffline(name) ? undefined : this.#offered.get(name);
    const { hash } = offered
      ? await workers.run({ kind: 'hash wal', end: 'from', object: offered.object, bytes: offered.bytes })
      : {};
    // `found` is of a file that was read whole and is sound, so only a sound one that differs speaks against it.
    if (compareWal(found, hash) !== 'different') return void this.#proven.add(name);
    const message = `${name} is there with other content, so another copy of the cluster archives as the same source`;
    const fault = new Fault(to, { object: this.#target.objectOf(name), message });
    this.faults.set(name, fault);
    this.#conflict ??= fault;
  }

  #noteDamage(name: string, error: unknown): null {
    this.faults.set(name, new Fault(this.#context.to, onlyDamage(error)));
    return null;
  }
}

/**
 * The WAL that goes with one backup: what a prune would keep for it and for `earlier`, the destination's backups that
 * have all their WAL. So the backup recovers as far as it does at the source, and leaves no gap behind those.
 */
export function walFor(timelines: Timelines, backup: ClusterInfo, earlier: readonly ClusterInfo[]): ArchivedFile[] {
  const { files } = timelines;
  if (timelines.trimmed.has(backup)) {
    const own = new Set(timelines.neededBy(backup).map(({ name }) => name));
    return files.filter(({ name }) => own.has(name) || isHistoryName(name));
  }
  const segmentBytes = backup.walSegmentSize;
  const anchors = [backup, ...earlier.filter(({ walSegmentSize }) => walSegmentSize === segmentBytes)];
  const backups = anchors.map((cluster) => ({ ...cluster, id: '', keepsOwnWalOnly: false }));
  const kept = new Set(walKeptFor(timelines, backups, { names: files.map(({ name }) => name), segmentBytes }));
  return files.filter(({ name }) => kept.has(name));
}

/** The first segment of each gap that replay from this backup runs into. */
export function gapsAfter(timelines: Timelines, backup: ClusterInfo): string[] {
  const lineages = timelines.numbers([backup]).map((timeline) => timelines.lineage(timeline));
  return lineages.flatMap((lineage) =>
    lineage.includes(backup) ? (timelines.route(backup, lineage).gap?.first.name ?? []) : [],
  );
}
