import { BackupError, hasCode } from '../../errors.js';
import type { Job } from '../../pipeline/job.js';
import { type RecordedJob, revokeJobs, STALE_AFTER_MS } from '../../repository/job-records.js';
import {
  BACKUPS_PREFIX,
  jobsPrefix,
  MARK_KINDS,
  markPrefix,
  PACK_KINDS,
  packPrefix,
  WAL_PREFIX,
} from '../../repository/layout.js';
import { listMarks, markObject, setMark } from '../../repository/marks.js';
import type { Repository } from '../../repository/repository.js';
import { Claim } from './claim.js';
import { type Garbage, Needs, type Sized } from './garbage.js';
import { type Kept, planRetention, type Rules } from './retention.js';
import { type Stock, type StockedBackup, takeStock } from './stock.js';

/** One request to S3. */
const BATCH_OBJECTS = 1000;
/** A batch must be over well before other jobs could take this one for stale. */
const BATCH_TIMEOUT_MS = STALE_AFTER_MS / 2;
/** Those who write WAL and marks do not announce themselves, so only its age tells that such a file is abandoned. */
const UNANNOUNCED_WRITE_MS_MAX = 3600_000;

type Counted = 'backups' | 'packs' | 'walFiles' | 'leftovers';

/** Prunes one source. docs/format.md gives the steps, and why their order makes them safe. */
export class SourcePrune {
  /** Oldest first; null for one that goes. */
  verdicts: [StockedBackup, Kept | null][] = [];
  readonly counts: Record<Counted, number> = { backups: 0, packs: 0, walFiles: 0, leftovers: 0 };
  bytesFreed = 0;
  /** Another job kept it from deleting all that it could. */
  isPutOff = false;
  readonly source: string;
  readonly #job: Job;
  readonly #repository: Repository;
  readonly #dryRun: boolean;
  readonly #claim: Claim;
  /** The backups whose needs are known. */
  #staying = new Set<string>();

  constructor(job: Job, repository: Repository, source: string, dryRun: boolean) {
    this.#job = job;
    this.#repository = repository;
    this.source = source;
    this.#dryRun = dryRun;
    this.#claim = new Claim(job, repository, source);
  }

  async run(rules: Rules): Promise<void> {
    try {
      if (this.#dryRun || (await this.#claim.take())) await this.#prune(rules);
      else this.#putOff(`another prune is at work on ${this.source}, so this one left that source alone`);
    } finally {
      await this.#claim.release();
    }
  }

  async #prune(rules: Rules): Promise<void> {
    const repository = this.#repository;
    const stock = await takeStock(repository, this.source, () => this.#claim.others());
    this.#warnOfDoubts(stock);
    const input = { backups: stock.backups, branches: stock.branches, rules, nowMs: this.#nowMs(stock) };
    let kept = planRetention(input);
    const needs = new Needs(repository);
    await needs.add(stock.backups.filter(({ id }) => kept.has(id)));

    const doomed = (): StockedBackup[] => stock.backups.filter(({ id }) => !kept.has(id));
    if (doomed().length > 0) {
      await this.#claim.intending(
        doomed().map(({ id }) => id),
        async () => {
          const pins = await listMarks(repository, 'pinned', this.source);
          const backups = stock.backups.map((backup) => ({
            ...backup,
            isPinned: backup.isPinned || pins.has(backup.id),
          }));
          kept = planRetention({ ...input, backups });
          const mayGoOn = (): Promise<boolean> => this.#claim.others().then(() => true);
          // First, or a prune that is killed would leave what looks like a lost manifest.
          await this.#delete(null, committedMarks(stock, doomed()), mayGoOn);
          await this.#delete('backups', doomed(), mayGoOn);
        },
      );
    }
    this.verdicts = stock.backups.map((backup) => [backup, kept.get(backup.id) ?? null]);
    this.#staying = new Set(kept.keys());

    const over = await this.#outlive();
    if (!over) return;
    if (!this.#dryRun) {
      const listed = await repository.listBackups(this.source);
      await needs.add(listed);
      this.#staying = new Set(listed.map(({ id }) => id));
    }
    // A manifest that a killed prune deleted must not come back, after a power loss, without its packs.
    await this.#clearUnfinished(`${BACKUPS_PREFIX}${this.source}/`);
    if (await this.#collect(needs.garbageIn(stock, kept))) await this.#clearLeftovers(over);
  }

  /**
   * Makes sure that no job is left which may have seen a deleted manifest or a dead job's notes. Returns the jobs that
   * are over, or null if some other is in the way.
   */
  async #outlive(): Promise<RecordedJob[] | null> {
    const jobs = await this.#claim.others();
    const over = jobs.filter(({ state }) => state === 'over');
    if (!this.#isClear(jobs) && !this.#dryRun) return null;
    if (this.#dryRun || !over.some(({ hasClaim }) => hasClaim)) return over;
    await explainingRefusal(revokeJobs(this.#repository, this.source, over));
    // One that has come and died since may have carried those notes over into its own.
    const later = await this.#claim.others();
    const newcomers = later.filter(({ kind, hasClaim }) => hasClaim && kind !== 'prune');
    return this.#isClear(later, newcomers) ? over : null;
  }

  async #collect({ packs, wal, cutOff, marks }: Garbage): Promise<boolean> {
    if (!(await this.#delete('packs', packs))) return false;
    const markAll = async (): Promise<true> => {
      if (!this.#dryRun) for (const id of cutOff) await setMark(this.#repository, 'trimmed', this.source, id);
      return true;
    };
    // Before the WAL goes, so that the gap is never taken for a fault; but in a full store there is room only after.
    const isMarked = await markAll().catch((error: unknown) =>
      hasCode(error, 'DISK_FULL') ? false : Promise.reject(error),
    );
    const isDone = await this.#delete('walFiles', wal);
    if (!isMarked) await markAll();
    return isDone && this.#delete('leftovers', marks);
  }

  async #clearLeftovers(over: readonly RecordedJob[]): Promise<void> {
    const { source } = this;
    const announced = [jobsPrefix(source), ...PACK_KINDS.map((kind) => packPrefix(kind, source))];
    const unannounced = [`${WAL_PREFIX}${source}/`, ...MARK_KINDS.map((kind) => markPrefix(kind, source))];
    for (const prefix of announced) await this.#clearUnfinished(prefix);
    for (const prefix of unannounced) await this.#clearUnfinished(prefix, UNANNOUNCED_WRITE_MS_MAX);
    const records = over.flatMap((job) => (this.#claim.mayBePaused(job) ? [] : job.records));
    await this.#delete('leftovers', records, async () => true, true);
  }

  async #clearUnfinished(prefix: string, ageMsMin = 0): Promise<void> {
    const { storage, signal } = this.#repository;
    const until = new Date((this.#claim.startedAt?.getTime() ?? Date.now()) - ageMsMin);
    this.#count('leftovers', (await storage.clearUnfinished?.(prefix, { until, dryRun: this.#dryRun, signal })) ?? []);
  }

  /** False if `mayGoOn`, which is asked before each batch, stopped it. */
  async #delete(
    what: Counted | null,
    objects: readonly Sized[],
    mayGoOn = async (): Promise<boolean> => this.#isClear(await this.#claim.others()),
    removesFolders = false,
  ): Promise<boolean> {
    for (let at = 0; at < objects.length; at += BATCH_OBJECTS) {
      const batch = objects.slice(at, at + BATCH_OBJECTS);
      if (!this.#dryRun) {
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

  #isClear(jobs: readonly RecordedJob[], more: readonly RecordedJob[] = []): boolean {
    const [first] = [...this.#claim.obstacles(jobs, this.#staying), ...more];
    if (!first) return true;
    const who = `a ${first.kind} may still be at work on ${this.source} (last seen ${first.lastSeenAt.toISOString()})`;
    this.#putOff(`${who}, so unused packs and WAL there ${this.#dryRun ? 'would' : 'must'} wait for a later prune`);
    return false;
  }

  #putOff(warning: string): void {
    this.isPutOff = true;
    this.#job.warn(warning);
  }

  /** The earlier of this host's time and the store's, so that one clock which is ahead shortens no window. */
  #nowMs({ backups }: Stock): number {
    const known = this.#dryRun ? Date.now() : Math.max(0, ...backups.map(({ committedMs }) => committedMs));
    return Math.min(Date.now(), this.#claim.startedAt?.getTime() ?? known);
  }

  #warnOfDoubts({ backups, timelines }: Stock): void {
    for (const { id, doubt } of backups) {
      if (doubt) this.#job.warn(`the backup ${id} does not count towards the rules: ${doubt}`);
    }
    for (const { message } of timelines?.damagedHistories ?? [])
      this.#job.warn(`${message}; that timeline's WAL stays`);
  }
}

/** One may have been set since the marks were listed, so each is named, and only those that were seen have a size. */
function committedMarks({ source, marks }: Stock, backups: readonly StockedBackup[]): Sized[] {
  return backups.map(({ id }) => {
    const mark = markObject('committed', source, id);
    return marks.committed.has(id) ? mark : { ...mark, bytes: 0 };
  });
}

/** Awaits a deletion. */
export async function explainingRefusal(deletion: Promise<void>): Promise<void> {
  try {
    await deletion;
  } catch (error) {
    if (!(error instanceof BackupError) || !hasCode(error, 'STORAGE_DENIED', 'STORAGE_FAILED')) throw error;
    throw new BackupError(error.code, error.message, {
      hint: 'use credentials that allow s3:DeleteObject; under Object Lock, keep backups for at least as long as the lock lasts',
      cause: error,
    });
  }
}

function tooSlow(url: string): BackupError {
  const message = `${url} took more than ${BATCH_TIMEOUT_MS / 1000} s to delete ${BATCH_OBJECTS} objects or fewer`;
  return new BackupError('STORAGE_UNAVAILABLE', message, { hint: 'check the store, then run it again' });
}
