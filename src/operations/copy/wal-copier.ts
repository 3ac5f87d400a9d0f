import pLimit from 'p-limit';
import type { WalArchive } from '../../archive/archive.js';
import { type ArchivedFile, WalNames } from '../../archive/folder.js';
import type { ArchiveListing } from '../../archive/listing.js';
import { walKeptFor } from '../../archive/retention.js';
import { compareWal } from '../../archive/sync.js';
import type { Timelines } from '../../archive/timelines.js';
import { hash128 } from '../../codec/hash.js';
import { batchesOf, where } from '../../common/iterate.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { isHistoryName, isSegmentName } from '../../postgres/wal/segment.js';
import { DamageError, OfflineError, onlyDamage } from '../../repository/format/damage.js';
import { type CopyContext, Fault } from './context.js';

const BATCH_FILES = 4096;

/** The files of one archive that are to be copied. */
export interface WalOffer {
  readonly version: number;
  readonly listing: ArchiveListing;
  /** Those of some of its files that are wanted. Without it, all are. */
  readonly pick?: (files: readonly ArchivedFile[]) => ArchivedFile[];
}

/** Brings files of one archive to the destination, and remembers which of them are not there and sound. */
export class WalCopier {
  readonly faults = new Map<string, Fault>();
  readonly #context: CopyContext;
  readonly #target: WalArchive;
  readonly #offer: WalOffer | undefined;
  /** What the destination has, with what has come since. One that is offline is not replaced: nothing shows whose it is. */
  readonly #there: ArchiveListing;
  /** Those that this copy has stored, or has read back from the destination. */
  readonly #proven = new WalNames();
  /** Set once the two archives turn out to be of different copies of a cluster. Nothing more is sent then. */
  #conflict: Fault | undefined;
  /** The last segment that both had at the start, until it has been compared. */
  #shared: string | undefined;

  static async open(context: CopyContext, target: WalArchive, offer: WalOffer | undefined): Promise<WalCopier> {
    const copier = new WalCopier(context, target, offer, await target.list());
    // A clone's later segments would take the names that the destination's own cluster is about to archive.
    let lacksAny = false;
    for (const { name, bytes } of copier.#offered()) {
      if (!copier.has(name)) [lacksAny, context.job.bytesTotal] = [true, context.job.bytesTotal + bytes];
      else if (isSegmentName(name) && !copier.#isOffline(name)) copier.#shared = name;
    }
    if (lacksAny) await copier.isOfSameCluster();
    return copier;
  }

  private constructor(context: CopyContext, target: WalArchive, offer: WalOffer | undefined, there: ArchiveListing) {
    this.#context = context;
    this.#target = target;
    this.#offer = offer;
    this.#there = there;
  }

  has(name: string): boolean {
    return this.#there.has(name) || this.#proven.has(name);
  }

  /** Whether a file of that name is among those to be copied, or would be if it were archived. */
  wants(name: string): boolean {
    const file = { name, object: this.#target.objectOf(name), bytes: 0, modifiedAt: new Date(0) };
    return this.#offer?.pick?.([file]).length !== 0;
  }

  /** Whether it was to be copied, and is not there and sound. */
  owes(name: string): boolean {
    return this.faults.has(name) || (this.#offer?.listing.has(name) === true && this.wants(name) && !this.has(name));
  }

  /** False if the two archives are known to be of different copies of a cluster. */
  async isOfSameCluster(): Promise<boolean> {
    const shared = this.#shared;
    this.#shared = undefined;
    if (shared) await this.#compare(shared);
    return !this.#conflict;
  }

  /** Sends those that are missing, in order. One that is there with another size is compared instead. */
  async send(): Promise<void> {
    const differs = ({ name, bytes }: ArchivedFile): boolean =>
      this.#there.file(name)?.bytes !== bytes || this.#offlineThere(name) !== undefined;
    // Without its history file, a timeline's segments lead nowhere.
    for (const isHistory of [true, false]) {
      const files = where(this.#offered(), (file) => isHistoryName(file.name) === isHistory && differs(file));
      for (const batch of batchesOf(files, BATCH_FILES)) {
        await pLimit(this.#context.tasksAtOnce).map(batch, (file) =>
          this.has(file.name) ? this.#compare(file.name) : this.#send(file),
        );
      }
    }
  }

  /** Throws a Fault unless the destination has these files. With `readsBack`, their names are not proof enough. */
  async require(names: readonly string[], readsBack: boolean): Promise<void> {
    const unproven = names.filter((name) => this.has(name) && !this.#proven.has(name) && !this.faults.has(name));
    const doubted = unproven.filter((name) => readsBack || this.#offlineThere(name));
    await pLimit(this.#context.tasksAtOnce).map(doubted, (name) => this.#compare(name));
    for (const name of names) {
      const fault = this.faults.get(name);
      if (fault) throw fault;
      if (!this.has(name))
        throw new Fault(this.#context.from, new DamageError(this.#target.objectOf(name), 'it is missing'));
    }
  }

  *#offered(): Generator<ArchivedFile> {
    const { listing, pick } = this.#offer ?? {};
    for (const batch of batchesOf(listing?.files() ?? [], BATCH_FILES)) yield* pick?.(batch) ?? batch;
  }

  #offlineThere(name: string): OfflineError | undefined {
    const { fault } = this.#there.file(name) ?? {};
    return fault instanceof OfflineError ? fault : undefined;
  }

  #isOffline(name: string): boolean {
    return this.#offlineThere(name) !== undefined || this.#offer?.listing.file(name)?.fault instanceof OfflineError;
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
      return this.#compareHash(name, hash128(content).toString('hex'));
    }
    this.#proven.add(name);
    sent.walFiles++;
    sent.bytes += bytes;
  }

  async #compare(name: string): Promise<void> {
    const { to, workers } = this.#context;
    const offline = this.#offlineThere(name);
    if (offline) return void this.faults.set(name, new Fault(to, offline));
    const stored = { object: this.#target.objectOf(name), bytes: this.#there.file(name)?.bytes ?? 0 };
    const { damage, hash } = await workers.run({ kind: 'hash wal', end: 'to', ...stored });
    if (damage) this.faults.set(name, new Fault(to, damage));
    else await this.#compareHash(name, hash);
  }

  async #compareHash(name: string, found: string | undefined): Promise<void> {
    const { to, workers } = this.#context;
    const offered = this.#isOffline(name) ? undefined : this.#offer?.listing.file(name);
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
export function walFor(timelines: Timelines, backup: ClusterInfo, earlier: readonly ClusterInfo[]): WalOffer {
  const offer = { version: backup.version, listing: timelines.listing };
  if (timelines.trimmed.has(backup)) {
    const own = new Set(timelines.neededBy(backup).map(({ name }) => name));
    return { ...offer, pick: (files) => files.filter(({ name }) => own.has(name) || isHistoryName(name)) };
  }
  const segmentBytes = backup.walSegmentSize;
  const anchors = [backup, ...earlier.filter(({ walSegmentSize }) => walSegmentSize === segmentBytes)];
  const backups = anchors.map((cluster) => ({ ...cluster, id: '', keepsOwnWalOnly: false }));
  const pick = (files: readonly ArchivedFile[]): ArchivedFile[] => {
    const kept = new Set(walKeptFor(timelines, backups, { names: files.map(({ name }) => name), segmentBytes }));
    return files.filter(({ name }) => kept.has(name));
  };
  return { ...offer, pick };
}

/** The first segment of each gap that replay from this backup runs into. */
export function gapsAfter(timelines: Timelines, backup: ClusterInfo): string[] {
  const lineages = timelines.numbers([backup]).map((timeline) => timelines.lineage(timeline));
  return lineages.flatMap((lineage) =>
    lineage.includes(backup) ? (timelines.route(backup, lineage, { isBrief: true }).gap?.first.name ?? []) : [],
  );
}
