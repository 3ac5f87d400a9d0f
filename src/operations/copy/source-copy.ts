import { type ListedArchive, WalArchive } from '../../archive/archive.js';
import { type ClusterHistory, describeBackups, loadHistories } from '../../archive/cluster-history.js';
import { type BackupError, hasCode, usageError } from '../../common/errors.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import type { Manifest } from '../../repository/format/manifest.js';
import { commitBackup, type Lease, takeLease } from '../../repository/leases/lease.js';
import { listJobs } from '../../repository/leases/records.js';
import { listMarks, setMark } from '../../repository/records/marks.js';
import type { ListedBackup } from '../../repository/repository.js';
import { type CopyContext, Fault, readOf } from './context.js';
import { PackCopier } from './pack-copier.js';
import { copyPieces } from './piece-copier.js';
import { gapsAfter, WalCopier, type WalOffer, walFor } from './wal-copier.js';

export interface SourceOutcome {
  /** Oldest first. One that was pruned meanwhile is left out. */
  readonly backups: readonly (readonly [ListedBackup, 'copied' | 'present' | Fault])[];
  readonly walFaults: readonly Fault[];
}

/** Copies backups of one source and its WAL: all of `archives`, or without them what goes with the one backup. */
export async function copySource(
  context: CopyContext,
  source: string,
  backups: readonly ListedBackup[],
  archives: readonly ListedArchive[] | null,
): Promise<SourceOutcome> {
  const { job, from, to } = context;
  const lease = await takeLease(job, to, source, 'copy');
  // Links, mounts and host names give one repository many URLs.
  if ((await listJobs(from, source)).some(({ id }) => id === lease.id)) throw ontoItself(context);
  // A prune that began earlier may be deleting packs that would otherwise count as present.
  await lease.outlastPrunes();
  const outcome = await new SourceCopy(context, source, lease).run(backups, archives);
  lease.finish();
  await lease.end();
  return outcome;
}

export function ontoItself({ from, to }: Pick<CopyContext, 'from' | 'to'>): BackupError {
  return usageError(`${to.storage.url} is the very repository ${from.storage.url}`, 'name another one with --to');
}

class SourceCopy {
  readonly #context: CopyContext;
  readonly #source: string;
  readonly #lease: Lease;
  /** By major version. */
  readonly #wal = new Map<number, WalCopier>();
  #present = new Map<string, ListedBackup>();
  #history: ClusterHistory | undefined;

  constructor(context: CopyContext, source: string, lease: Lease) {
    this.#context = context;
    this.#source = source;
    this.#lease = lease;
  }

  async run(backups: readonly ListedBackup[], archives: readonly ListedArchive[] | null): Promise<SourceOutcome> {
    const { job, from, to } = this.#context;
    const source = this.#source;
    this.#present = new Map((await to.listBackups(source)).map((backup) => [backup.id, backup]));
    // A manifest that cannot be read is reported when its turn comes.
    [this.#history] = await loadHistories(from, await describeBackups(from, backups, () => {}));
    const packs = await PackCopier.open(this.#context, source);
    job.bytesTotal += await this.#packBytes(backups, packs);
    job.enter('copying');
    const pieceFaults: Fault[] = [];
    for (const offer of archives ? this.#orEmptyArchive(archives) : await this.#walOfBackup()) {
      const wal = await this.#walCopier(offer.version, offer);
      await wal.send();
      pieceFaults.push(...(await copyPieces(this.#context, source, offer, wal)));
    }

    const marks = await this.#marksToCarry();
    const outcomes: SourceOutcome['backups'][number][] = [];
    // Newest first: that is the one most worth having if the copy is cut short.
    for (const backup of backups.toReversed()) {
      try {
        outcomes.unshift([backup, await this.#copyBackup(backup, packs, marks)]);
      } catch (error) {
        if (!(error instanceof Fault)) throw error;
        const isThere = (await from.listBackups(source)).some(({ id }) => id === backup.id);
        if (isThere) outcomes.unshift([backup, error]);
        else job.warn(`the backup ${backup.id} was pruned while it was being copied`);
      }
    }
    const walFaults = [...this.#wal.values()].flatMap(({ faults }) => [...faults.values()]);
    return { backups: outcomes, walFaults: [...walFaults, ...pieceFaults] };
  }

  /** The first segment is streamed before anything is archived. */
  #orEmptyArchive(archives: readonly ListedArchive[]): readonly WalOffer[] {
    const version = this.#history?.backups.at(-1)?.cluster.version;
    if (archives.length > 0 || !this.#history || version === undefined) return archives;
    return [{ version, listing: this.#history.timelines.listing }];
  }

  async #packBytes(backups: readonly ListedBackup[], packs: PackCopier): Promise<number> {
    const sizes = new Map<string, number>();
    for await (const [, manifest] of this.#context.from.readManifests(
      backups.filter(({ id }) => !this.#present.has(id)),
    )) {
      if ('contents' in manifest) for (const { id, bytes } of packs.lacking(manifest)) sizes.set(id, bytes);
    }
    return [...sizes.values()].reduce((sum, bytes) => sum + bytes, 0);
  }

  async #walOfBackup(): Promise<WalOffer[]> {
    const { to } = this.#context;
    const cluster = this.#history?.backups[0]?.cluster;
    if (!this.#history || !cluster) return [];
    const trimmed = await listMarks(to, 'trimmed', this.#source);
    const whole = [...this.#present.values()].filter(({ id }) => !trimmed.has(id));
    const earlier = (await describeBackups(to, whole, () => {})).flatMap(({ summary }) => summary.postgres ?? []);
    return [walFor(this.#history.timelines, cluster, earlier)];
  }

  async #walCopier(version: number, offer?: WalOffer): Promise<WalCopier> {
    const target = new WalArchive(this.#context.to, this.#source, version);
    const copier = this.#wal.get(version) ?? (await WalCopier.open(this.#context, target, offer));
    this.#wal.set(version, copier);
    return copier;
  }

  async #marksToCarry(): Promise<Marks> {
    const { from, to } = this.#context;
    const onlyAtSource = async (kind: keyof Marks): Promise<Set<string>> => {
      const there = await listMarks(to, kind, this.#source);
      return new Set([...(await listMarks(from, kind, this.#source))].filter((id) => !there.has(id)));
    };
    return { pinned: await onlyAtSource('pinned'), trimmed: await onlyAtSource('trimmed') };
  }

  async #copyBackup(backup: ListedBackup, packs: PackCopier, marks: Marks): Promise<'copied' | 'present'> {
    const { from, to } = this.#context;
    const { id } = backup;
    // One that is there may have packs of its own. Its manifest stays, and only what that lacks is made up for.
    const present = this.#present.get(id);
    const manifest = await (present ? readOf(to, to.readManifest(present)) : readOf(from, from.readManifest(backup)));
    const cluster = manifest.summary.postgres;
    if (cluster) {
      const needed = this.#history?.timelines.neededBy(cluster).map(({ name }) => name) ?? [];
      await (await this.#walCopier(cluster.version)).require(needed, !present);
    }
    await packs.supply(manifest, present ? 'to' : 'from');
    // Before the manifest, so that no prune sees the backup without its pin.
    if (marks.pinned.has(id)) await setMark(to, 'pinned', this.#source, id);
    if (cluster && marks.trimmed.has(id) && this.#isCutOffThere(cluster, !present))
      await setMark(to, 'trimmed', this.#source, id);
    return present ? 'present' : this.#commit(manifest);
  }

  /** The destination may still have the WAL that prune deleted at the source. */
  #isCutOffThere(cluster: ClusterInfo, isNew: boolean): boolean {
    const gaps = this.#history ? gapsAfter(this.#history.timelines, cluster) : [];
    return gaps.length === 0 ? isNew : gaps.some((name) => !this.#wal.get(cluster.version)?.has(name));
  }

  async #commit(manifest: Manifest): Promise<'copied' | 'present'> {
    const { job, to } = this.#context;
    try {
      await commitBackup(job, to, this.#lease, manifest);
      return 'copied';
    } catch (error) {
      // Another copy, or the push that made it, came first.
      if (!hasCode(error, 'OBJECT_EXISTS')) throw error;
      job.aftermath = undefined;
      return 'present';
    }
  }
}

/** The backups that have a mark at the source and not at the destination. */
type Marks = Readonly<Record<'pinned' | 'trimmed', ReadonlySet<string>>>;
