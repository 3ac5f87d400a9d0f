// What the nodes of a cluster can know of each other's backups. They share nothing but the repository.
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job } from '../../../job/job.js';
import { onlyDamage } from '../../../repository/format/damage.js';
import type { Summary } from '../../../repository/format/manifest.js';
import { takeLease } from '../../../repository/leases/lease.js';
import type { RecordedJob } from '../../../repository/leases/records.js';
import type { Repository } from '../../../repository/repository.js';

/** The timers that `setup` writes fire up to 30 minutes apart. */
const ROUND_MS = 35 * 60_000;
const SUMMARIES_MAX = 10;
/** For a rival to see that it has lost. */
const TIE_BREAK = { looks: 20, intervalMs: 500 };

/** One firing of the same timer on every node, as one of them sees it. */
export class Round {
  readonly #job: Job;
  readonly #repository: Repository;
  readonly #source: string;
  readonly #dir: string;
  readonly #startedAtMs = Date.now();

  constructor(job: Job, repository: Repository, source: string, dir: string) {
    this.#job = job;
    this.#repository = repository;
    this.#source = source;
    this.#dir = dir;
  }

  /** The backup that another node made for this round. `checkpointAt` is the primary's latest, if this is the primary. */
  async findBackup(checkpointAt?: Date): Promise<Summary | undefined> {
    return (await this.backupsAfter('', checkpointAt)).findLast(({ finishedAt }) => {
      // One that a wrong clock dated ahead must not stand for every round until then.
      const finishedAtMs = Date.parse(finishedAt);
      return this.#startedAtMs - ROUND_MS <= finishedAtMs && finishedAtMs <= Date.now() + ROUND_MS;
    });
  }

  /**
   * The latest that other nodes were elected for. A standby cannot tell that its own upstream is cut off, so the primary
   * leaves out those whose data was a round old.
   */
  async backupsAfter(id: string, checkpointAt?: Date): Promise<Summary[]> {
    const listed = (await this.#list()).filter((backup) => backup.id > id).slice(-SUMMARIES_MAX);
    const summaries = await Promise.all(
      listed.map((backup) => this.#repository.readSummary(backup).catch((error: unknown) => void onlyDamage(error))),
    );
    return summaries.flatMap((summary) => {
      if (!summary?.elected || !summary.postgres || (summary.host === hostname() && summary.dir === this.#dir))
        return [];
      const dueMs = Math.min(checkpointAt?.getTime() ?? 0, Date.parse(summary.startedAt));
      return Date.parse(summary.postgres.stopTime) >= dueMs - ROUND_MS ? summary : [];
    });
  }

  async newestId(): Promise<string> {
    return (await this.#list()).at(-1)?.id ?? '';
  }

  /** Takes the round, by a lease, until the job ends. False if another node has, or of two at once, for the later one. */
  async take(): Promise<boolean> {
    if (!(await this.#repository.exists())) return true;
    const own = await takeLease(this.#job, this.#repository, this.#source, 'election');
    let rivals = own.others.filter(isRival);
    // A later one that stays did not see ours, and has begun.
    for (let look = 0; look < TIE_BREAK.looks && rivals.length > 0 && rivals.every(({ id }) => id > own.id); look++) {
      await sleep(TIE_BREAK.intervalMs, undefined, { signal: this.#job.signal });
      rivals = (await own.listOthers()).filter(isRival);
    }
    if (rivals.length > 0) await own.end();
    return rivals.length === 0;
  }

  async #list(): ReturnType<Repository['listBackups']> {
    return (await this.#repository.exists()) ? this.#repository.listBackups(this.#source) : [];
  }
}

function isRival({ kind, state }: RecordedJob): boolean {
  return kind === 'election' && state === 'live';
}
