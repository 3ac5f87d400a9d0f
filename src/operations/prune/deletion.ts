import { basename } from 'node:path';
import { BackupError, hasCode } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import type { DamageError } from '../../repository/format/damage.js';
import {
  BACKUPS_PREFIX,
  jobsPrefix,
  MARK_KINDS,
  markPrefix,
  PACK_KINDS,
  packPrefix,
  STREAM_PREFIX,
  WAL_PREFIX,
} from '../../repository/format/layout.js';
import { type RecordedJob, revokeJobs, STALE_AFTER_MS } from '../../repository/leases/records.js';
import { listMarks, markObject, setMark } from '../../repository/records/marks.js';
import type { Repository } from '../../repository/repository.js';
import { type Leeway, leewayBeside, NO_LEEWAY } from './bystanders.js';
import type { Garbage, Needs, Sized } from './garbage.js';
import { type Inventory, takeInventory } from './inventory.js';
import { PruneLease } from './lease.js';
import { type PieceFolder, removeEmptyFolders, type SpentFolder, spentPieces, storeStandIn } from './pieces.js';
import { type Hold, type Moment, WaitingList } from './waiting.js';

/** One request to S3. */
const BATCH_OBJECTS = 1000;
/** A batch must be over well before other jobs could take this one for stale. */
const BATCH_TIMEOUT_MS = STALE_AFTER_MS / 2;
/** Those who write WAL and marks take no lease, so only its age tells that such a file is abandoned. */
const UNLEASED_WRITE_MS_MAX = 3600_000;

/** A manifest that is to go. */
export type ExpiredManifest = Sized & { readonly id: string };

type Counted = 'backups' | 'packs' | 'walFiles' | 'pieces' | 'leftovers';

/** Deletes from one source. docs/internals/format.md gives the steps, and why their order makes them safe. */
export class Deletion {
  readonly counts: Record<Counted, number> = { backups: 0, packs: 0, walFiles: 0, pieces: 0, leftovers: 0 };
  bytesFreed = 0;
  /** Of what no backup needs, and a later prune will delete. */
  bytesWaiting = 0;
  /** Another job kept it from deleting all that it could. */
  isPutOff = false;
  readonly source: string;
  readonly dryRun: boolean;
  readonly #job: Job;
  readonly #repository: Repository;
  readonly #lease: PruneLease;
  readonly #waiting: WaitingList;
  /** The backups whose needs are known. */
  #staying = new Set<string>();
  #streamed: readonly PieceFolder[] = [];

  constructor(job: Job, repository: Repository, source: string, dryRun: boolean) {
    this.#job = job;
    this.#repository = repository;
    this.source = source;
    this.dryRun = dryRun;
    this.#lease = new PruneLease(job, repository, source);
    this.#waiting = new WaitingList(repository, source);
  }

  /** Runs `work` under a lease on the source. False if another prune has one. */
  async underLease(work: () => Promise<void>): Promise<boolean> {
    try {
      const hasLease = this.dryRun || (await this.#lease.take());
      if (hasLease) await work();
      else this.isPutOff = true;
      return hasLease;
    } finally {
      await this.#lease.release();
    }
  }

  /** When the lease began, by the store's clock; null where that is not known. */
  get startedAt(): Date | null {
    return this.#lease.startedAt;
  }

  /** It throws unless every manifest can be read, or `onDamage` takes those that cannot. */
  async takeInventory(onDamage?: (id: string, damage: DamageError) => void): Promise<Inventory> {
    let isWhole = true;
    const note = (id: string, damage: DamageError): void => {
      if (!onDamage) throw damage;
      isWhole = false;
      onDamage(id, damage);
    };
    const inventory = await takeInventory(this.#repository, this.source, () => this.#lease.others(), note);
    await this.#waiting.read((pack) => !isWhole || inventory.packUse.isNamed(pack));
    this.#streamed = inventory.streamed;
    return inventory;
  }

  /** The other jobs that are at work on the source. */
  async liveJobs(): Promise<RecordedJob[]> {
    return (await this.#lease.others()).filter(({ kind, state }) => state === 'live' && kind !== 'prune');
  }

  /** Tells `pin` that `ids` are about to go. `settle` is then given the pins, and says which of them do go. */
  async removeBackups(
    { marks }: Inventory,
    ids: readonly string[],
    settle: (pins: ReadonlySet<string>) => readonly ExpiredManifest[],
  ): Promise<void> {
    if (ids.length === 0) return;
    await this.#lease.intending(ids, async () => {
      const expired = settle(await listMarks(this.#repository, 'pinned', this.source));
      const mayGoOn = (): Promise<boolean> => this.#lease.others().then(() => true);
      // One may have been set since the marks were listed, so each is named, and only those that were seen have a size.
      const committed = expired.map(({ id }) => ({
        ...markObject('committed', this.source, id),
        ...(!marks.committed.has(id) && { bytes: 0 }),
      }));
      // A job may have taken up a waiting pack by one of these manifests, and only they show that.
      await this.#delete(null, this.#waiting.records.splice(0), mayGoOn);
      // First, or a prune that is killed would leave what looks like a lost manifest.
      await this.#delete(null, committed, mayGoOn);
      await this.#delete('backups', expired, mayGoOn);
    });
  }

  /**
   * Deletes what no backup needs, once it has waited out `hold` and any job that may. `needs` is told of every backup that is there by
   * then, and `garbage` is asked only after that.
   */
  async sweep(staying: Iterable<string>, needs: Needs, garbage: () => Garbage, hold: Hold): Promise<void> {
    this.#staying = new Set(staying);
    const { over, obstacles, awaited } = await this.#outlive();
    if (!this.dryRun) {
      const listed = await this.#repository.listBackups(this.source);
      await needs.add(listed);
      this.#staying = new Set(listed.map(({ id }) => id));
    }
    // A manifest that a killed prune deleted must not come back, after a power loss, without its packs.
    await this.#clearUnfinished(`${BACKUPS_PREFIX}${this.source}/`);
    const found = garbage();
    const due = await this.#takeDue(found, obstacles, { jobs: awaited, hold });
    if ((await this.#collect(due, obstacles)) && obstacles.length === 0) await this.#clearLeftovers(over);
  }

  /** The part of `garbage` that may go now. The rest is noted for a later prune. */
  async #takeDue(garbage: Garbage, obstacles: readonly RecordedJob[], moment: Omit<Moment, 'nowMs'>): Promise<Garbage> {
    const all = [...garbage.packs, ...garbage.pieces, ...garbage.wal];
    const isUnrecorded = !this.dryRun && this.startedAt === null;
    // A store that is too full for a lease needs the space now, and has none for a record.
    const hold = isUnrecorded ? { ms: 0, isForAll: true } : moment.hold;
    const nowMs = this.#lease.lastSeenAt?.getTime() ?? Date.now();
    const ripe = this.#waiting.update(
      all.map(({ name }) => name),
      { ...moment, hold, nowMs },
    );
    const { allowsPacks, walUntilLsn } = await this.#leewayBeside(obstacles);
    // A push says how much WAL it needs, and any other job is in the way of all.
    const isDue = ({ name, endLsn }: Garbage['wal'][number]): boolean =>
      ripe.has(name) && (walUntilLsn === null || (endLsn ?? walUntilLsn + 1n) <= walUntilLsn);
    const wal = garbage.wal.filter(isDue);
    // Pieces that outlived their segment would look like WAL that was never archived.
    const segments = new Set(garbage.pieces.length > 0 ? wal.map(({ name }) => basename(name)) : []);
    const pieces = garbage.pieces.filter((folder) => isDue(folder) || segments.has(folder.segment));
    const packs = garbage.packs.filter(({ name }) => allowsPacks && ripe.get(name)?.isAwaited === false);
    const going = new Set([...packs, ...pieces, ...wal].map(({ name }) => name));
    const left = all.filter(({ name }) => !going.has(name));
    this.bytesWaiting = left.reduce((sum, { bytes }) => sum + bytes, 0);
    const [first] = obstacles;
    if (first && (left.some(({ name }) => ripe.has(name)) || !allowsPacks)) this.#putOff(first);
    await this.#delete(null, this.#waiting.records.splice(0), () => this.#lease.others().then(() => true));
    if (!this.dryRun && !isUnrecorded)
      await this.#waiting.write(going).catch((error: unknown) => hasCode(error, 'DISK_FULL') || Promise.reject(error));
    // A pack keeps its `damaged` mark for as long as a copy could take it for present.
    const staying = new Set(left.map(({ name }) => basename(name)));
    const marks = first ? [] : garbage.marks.filter(({ name }) => !staying.has(basename(name)));
    return { packs, wal, pieces, marks, cutOff: first && wal.length === 0 ? [] : garbage.cutOff };
  }

  /** Without a lease, which holds new jobs off unused packs, there is none. */
  async #leewayBeside(jobs: readonly RecordedJob[]): Promise<Leeway> {
    const isAllowed = this.dryRun || this.startedAt !== null || jobs.length === 0;
    return isAllowed ? leewayBeside(this.#repository, jobs) : NO_LEEWAY;
  }

  /**
   * Takes the leases of the jobs that are over, unless that is of no use yet. `obstacles` may have seen a deleted
   * manifest or a dead job's notes, and `awaited` also has the ids of those that could still wake.
   */
  async #outlive(): Promise<{ over: RecordedJob[]; obstacles: RecordedJob[]; awaited: string[] }> {
    let jobs = await this.#lease.others();
    const over = jobs.filter(({ state }) => state === 'over');
    let obstacles = this.#lease.obstacles(jobs, this.#staying);
    const isOfUse =
      obstacles.length === 0 || (!this.#waiting.isEmpty && obstacles.every(({ state }) => state === 'live'));
    if (isOfUse && !this.dryRun && over.some(({ hasLease }) => hasLease)) {
      await explainingRefusal(revokeJobs(this.#repository, this.source, over));
      // One that has come and died since may have carried those notes over into its own.
      jobs = await this.#lease.others();
      const newcomers = jobs.filter(({ kind, hasLease }) => hasLease && kind !== 'prune');
      obstacles = [...new Set([...this.#lease.obstacles(jobs, this.#staying), ...newcomers])];
    }
    const paused = isOfUse ? [] : over.filter(({ hasLease, hasStopped }) => hasLease && !hasStopped);
    return { over, obstacles, awaited: [...obstacles, ...paused].map(({ id }) => id) };
  }

  /** `known` are the jobs that what is due takes account of. */
  async #collect({ packs, wal, pieces, cutOff, marks }: Garbage, known: readonly RecordedJob[]): Promise<boolean> {
    const mayGoOn = async (): Promise<boolean> => {
      const obstacles = this.#lease.obstacles(await this.#lease.others(), this.#staying);
      const [newcomer] = obstacles.filter(
        (job) => !known.some(({ id }) => id === job.id) || job.resumes || job.state !== 'live',
      );
      if (newcomer) this.#putOff(newcomer);
      return !newcomer;
    };
    if (!(await this.#delete('packs', packs, mayGoOn))) return false;
    if (!(await this.#deletePieces(pieces, mayGoOn))) return false;
    const markAll = async (): Promise<true> => {
      if (!this.dryRun) for (const id of cutOff) await setMark(this.#repository, 'trimmed', this.source, id);
      return true;
    };
    // Before the WAL goes, so that the gap is never taken for a fault; but in a full store there is space only after.
    const isMarked = await markAll().catch((error: unknown) =>
      hasCode(error, 'DISK_FULL') ? false : Promise.reject(error),
    );
    const isDone = await this.#delete('walFiles', wal, mayGoOn);
    if (!isMarked) await markAll();
    return isDone && this.#delete('leftovers', marks, mayGoOn);
  }

  async #deletePieces(folders: readonly SpentFolder[], mayGoOn: () => Promise<boolean>): Promise<boolean> {
    const { source } = this;
    // First, since such a file would keep its folder.
    await this.#clearUnfinished(`${STREAM_PREFIX}${source}/`, UNLEASED_WRITE_MS_MAX);
    for (const folder of this.dryRun ? [] : folders.filter(({ leaves }) => leaves === 'empty')) {
      await storeStandIn(this.#repository, source, folder).catch(
        (error: unknown) => hasCode(error, 'DISK_FULL', 'OBJECT_EXISTS') || Promise.reject(error),
      );
    }
    for await (const batch of spentPieces(this.#repository, source, folders, BATCH_OBJECTS)) {
      const objects = batch.map(({ object, bytes }) => ({ name: object, bytes }));
      if (!(await this.#delete('pieces', objects, mayGoOn, true))) return false;
    }
    if (!this.dryRun) await removeEmptyFolders(this.#repository, source, this.#streamed);
    return true;
  }

  async #clearLeftovers(over: readonly RecordedJob[]): Promise<void> {
    const { source } = this;
    const leased = [jobsPrefix(source), ...PACK_KINDS.map((kind) => packPrefix(kind, source))];
    const unleased = [`${WAL_PREFIX}${source}/`, ...MARK_KINDS.map((kind) => markPrefix(kind, source))];
    for (const prefix of leased) await this.#clearUnfinished(prefix);
    for (const prefix of unleased) await this.#clearUnfinished(prefix, UNLEASED_WRITE_MS_MAX);
    const records = over.flatMap((job) => (this.#lease.mayBePaused(job) ? [] : job.records));
    await this.#delete('leftovers', records, async () => true, true);
  }

  async #clearUnfinished(prefix: string, ageMsMin = 0): Promise<void> {
    const { storage, signal } = this.#repository;
    const until = new Date((this.#lease.startedAt?.getTime() ?? Date.now()) - ageMsMin);
    this.#count('leftovers', (await storage.clearUnfinished?.(prefix, { until, dryRun: this.dryRun, signal })) ?? []);
  }

  /** False if `mayGoOn`, which is asked before each batch, stopped it. */
  async #delete(
    what: Counted | null,
    objects: readonly Sized[],
    mayGoOn: () => Promise<boolean>,
    removesFolders = false,
  ): Promise<boolean> {
    for (let at = 0; at < objects.length; at += BATCH_OBJECTS) {
      const batch = objects.slice(at, at + BATCH_OBJECTS);
      if (!this.dryRun) {
        if (!(await mayGoOn())) return false;
        const { storage, signal } = this.#repository;
        const timer = setTimeout(() => this.#job.fail(tooSlow(storage.url)), BATCH_TIMEOUT_MS);
        const names = batch.map(({ name }) => name);
        await explainingRefusal(storage.delete(names, { signal, removesFolders })).finally(() => clearTimeout(timer));
      }
      this.#count(what, batch);
    }
    return true;
  }

  #count(what: Counted | null, objects: readonly Sized[]): void {
    if (what) this.counts[what] += objects.length;
    for (const { bytes } of objects) this.bytesFreed += bytes;
  }

  #putOff(first: RecordedJob): void {
    const who = `a ${first.kind} may still be at work on ${this.source} (last seen ${first.lastSeenAt.toISOString()})`;
    this.isPutOff = true;
    this.#job.warn(`${who}, so whatever it could need ${this.dryRun ? 'would' : 'must'} wait for a later prune`);
  }
}

/** What went besides the backups. */
export interface DeletionTotals {
  readonly packs: number;
  readonly walFiles: number;
  /** Of streamed WAL. */
  readonly pieces: number;
  /** Records, marks and unfinished files. */
  readonly leftovers: number;
  readonly bytesFreed: number;
  /** Deleted but not freed: a bucket with versioning keeps them until a lifecycle rule removes old versions. */
  readonly bytesRetained: number;
  /** No backup needs them, but a job may. A later prune deletes them. */
  readonly bytesWaiting: number;
}

export async function totalsOf({ storage, signal }: Repository, all: readonly Deletion[]): Promise<DeletionTotals> {
  const sum = (what: Counted): number => all.reduce((total, { counts }) => total + counts[what], 0);
  const bytes = all.reduce((total, { bytesFreed }) => total + bytesFreed, 0);
  const bytesRetained = bytes > 0 && (await storage.keepsDeleted?.({ signal })) ? bytes : 0;
  const counts = { packs: sum('packs'), walFiles: sum('walFiles'), pieces: sum('pieces'), leftovers: sum('leftovers') };
  const bytesWaiting = all.reduce((total, one) => total + one.bytesWaiting, 0);
  return { ...counts, bytesFreed: bytes - bytesRetained, bytesRetained, bytesWaiting };
}

/** Awaits a deletion. */
export async function explainingRefusal(deletion: Promise<void>): Promise<void> {
  try {
    await deletion;
  } catch (error) {
    if (!(error instanceof BackupError) || !hasCode(error, 'STORAGE_DENIED', 'STORAGE_FAILED')) throw error;
    throw new BackupError(error.code, error.message, {
      hint: `${error.hint}; under Object Lock or an immutability policy, keep backups for at least as long as that lasts`,
      cause: error,
    });
  }
}

function tooSlow(url: string): BackupError {
  const message = `${url} took more than ${BATCH_TIMEOUT_MS / 1000} s to delete ${BATCH_OBJECTS} objects or fewer`;
  return new BackupError('STORAGE_UNAVAILABLE', message, { hint: 'check the store, then run it again' });
}
