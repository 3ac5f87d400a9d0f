import assert from 'node:assert';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { TIMED_OUT, within } from '../../common/async.js';
import { BackupError, hasCode, messageOf } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { manifestName } from '../format/layout.js';
import type { Manifest } from '../format/manifest.js';
import { setMark } from '../records/marks.js';
import type { ListedBackup, Repository } from '../repository.js';
import {
  encodeRecord,
  hasLapsed,
  type JobKind,
  type JobStart,
  listJobs,
  NOTE_BYTES_MAX,
  newJobId,
  type RecordedJob,
  type RecordName,
  recordName,
} from './records.js';

const HEARTBEAT_MS = 2 * 60_000;
const POLL_FIRST_MS = 50;
const POLL_MAX_MS = 5000;
/** For each request of a job that is ending, perhaps because the store is gone. */
const PARTING_TIMEOUT_MS = 1500;
const READER_TIMEOUT_MS = 3000;
const NOTHING = Buffer.alloc(0);

/** Records that a job is at work on a source, until it ends. While it is, `prune` deletes no pack or WAL that it may need. */
export async function takeLease(
  job: Job,
  repository: Repository,
  source: string,
  kind: JobKind,
  about: JobStart = {},
): Promise<Lease> {
  const lease = new Lease(job, repository, source, kind);
  await lease.start(repository.signal, about);
  lease.others = await lease.listOthers();
  return lease;
}

/**
 * The repository's backups, for a job that only reads those that `choose` picks. It takes a lease on their sources
 * first, so their packs outlast it even if they are pruned. Where it may not write, it goes on without.
 */
export async function listAsReader(
  job: Job,
  repository: Repository,
  kind: JobKind,
  choose: (backups: readonly ListedBackup[]) => readonly ListedBackup[],
): Promise<ListedBackup[]> {
  const before = await repository.listBackups();
  for (const source of new Set(choose(before).map((backup) => backup.source))) {
    if (!(await tryReaderLease(job, repository, source, kind))) break;
  }
  return repository.listBackups();
}

/** Takes a lease for a job that only reads, if that can be done promptly. */
export function tryReaderLease(job: Job, repository: Repository, source: string, kind: JobKind): Promise<boolean> {
  const lease = new Lease(job, repository, source, kind);
  return succeeds(READER_TIMEOUT_MS, (limit) => lease.start(AbortSignal.any([limit, job.signal])));
}

export class Lease {
  readonly id: string;
  /** Listed after our start record was durable. Go on only from the notes of a job that is over. */
  others: readonly RecordedJob[] = [];
  /** When our latest record was stored, by the store's clock, as of the last listing. */
  lastSeenAt: Date | null = null;
  readonly #repository: Repository;
  readonly #source: string;
  readonly #kind: JobKind;
  /** Every record that may have been stored. */
  readonly #records = new Set<string>();
  readonly #notes = new Set<string>();
  readonly #ending = new AbortController();
  #heartbeats: NodeJS.Timeout | undefined;
  #beating: Promise<unknown> = Promise.resolve();
  #count = 0;
  #hasNoted = false;
  #isFinished = false;

  constructor(job: Job, repository: Repository, source: string, kind: JobKind) {
    this.id = newJobId(kind);
    this.#repository = repository;
    this.#source = source;
    this.#kind = kind;
    job.defer(() => this.end());
  }

  async start(signal: AbortSignal, about: JobStart = {}): Promise<void> {
    try {
      await this.#put('start', signal, Buffer.from(JSON.stringify({ host: hostname(), pid: process.pid, ...about })));
    } catch (error) {
      // A store that refused it holds nothing to take back.
      if (hasCode(error, 'STORAGE_DENIED', 'PERMISSION_DENIED')) this.#records.clear();
      throw error;
    }
    this.#heartbeats = setInterval(() => {
      // One that fails is made up for by the next, and `confirm` finds out if too many did.
      this.#beating = this.#beating.then(() => this.#beat(this.#ending.signal)).catch(() => {});
    }, HEARTBEAT_MS).unref();
  }

  /** One more record, which outlives a job that fails. Also a heartbeat. */
  async note(payload: Buffer, signal = this.#repository.signal): Promise<void> {
    assert(payload.length <= NOTE_BYTES_MAX, 'a note is too large');
    const record: RecordName = `note-${this.#nextNumber()}`;
    this.#hasNoted = true;
    this.#notes.add(recordName(this.#source, this.id, record));
    await this.#put(record, signal, payload);
  }

  /**
   * Throws JOB_REVOKED unless our lease still stands, and returns the other jobs. It stores a heartbeat first.
   * Around a commit, give the backup's id both times: `prune` then neither counts on that backup nor deletes its packs
   * while this job may be paused in between, and the second call costs only a listing.
   */
  async confirm(committing?: string): Promise<RecordedJob[]> {
    const { signal } = this.#repository;
    if (committing === undefined) await this.#beat(signal);
    else if (!this.#records.has(recordName(this.#source, this.id, `commit-${committing}`))) {
      await this.#put(`commit-${committing}`, signal);
    }
    const { own, others } = await this.#list(signal);
    // Jobs that may not delete cannot revoke a stale prune. They go ahead, so it has to give up by itself.
    if (own?.hasLease && !(this.#kind === 'prune' && hasLapsed(own))) return others;
    throw new BackupError('JOB_REVOKED', `this ${this.#kind} was silent for so long that other jobs took it for dead`, {
      hint: 'run it again; the usual causes are a suspended host, a stopped process and a long outage of the store',
    });
  }

  async listOthers(): Promise<RecordedJob[]> {
    return (await this.#list(this.#repository.signal)).others;
  }

  /** False if a prune is at work, which may be deleting what other pushes left. Any later one sees this, and holds off. */
  async mayResume(): Promise<boolean> {
    await this.#put('resumes', this.#repository.signal);
    return !(await this.listOthers()).some(({ kind, state }) => kind === 'prune' && state === 'live');
  }

  /** Waits until no prune that was in `others` is live. */
  async outlastPrunes(): Promise<void> {
    const prunes = new Set(this.others.filter(({ kind }) => kind === 'prune').map(({ id }) => id));
    await this.outlast(({ id }) => prunes.has(id));
  }

  /** Waits until none of the jobs that `matters` picks is live, and returns the other jobs as they then are. */
  async outlast(matters: (job: RecordedJob) => boolean): Promise<readonly RecordedJob[]> {
    let jobs = this.others;
    for (let waitMs = POLL_FIRST_MS; jobs.some((job) => job.state === 'live' && matters(job)); waitMs *= 2) {
      await sleep(Math.min(waitMs, POLL_MAX_MS), undefined, { signal: this.#repository.signal });
      jobs = await this.listOthers();
    }
    return jobs;
  }

  /** Deletes our notes. True if nobody can have gone on from them. It works after an abort too, and never throws. */
  async withdrawNotes(timeoutMs = PARTING_TIMEOUT_MS): Promise<boolean> {
    if (!this.#hasNoted) return true;
    if (!(await this.#delete(this.#notes, timeoutMs))) return false;
    this.#notes.clear();
    let isAlone = false;
    await succeeds(2 * timeoutMs, async (signal) => {
      // A full disk takes no heartbeat, and that is when the answer matters most.
      isAlone = await this.#beat(signal).then(
        () => this.#wasAlwaysLive(signal),
        () => this.#hasNoSuccessor(signal),
      );
    });
    if (isAlone) this.#hasNoted = this.#notes.size > 0;
    return isAlone;
  }

  /** Says that the notes are of no more use, so that they go with the other records. It sends nothing. */
  finish(): void {
    this.#isFinished = true;
  }

  /** The job's end calls this. It never throws. */
  async end(): Promise<void> {
    if (this.#ending.signal.aborted) return;
    clearInterval(this.#heartbeats);
    this.#ending.abort();
    await succeeds(PARTING_TIMEOUT_MS, () => this.#beating);
    const leavesNotes = this.#notes.size > 0 && !this.#isFinished;
    if (!leavesNotes && (await this.#delete(this.#records))) return;
    await succeeds(PARTING_TIMEOUT_MS, (signal) => this.#put(this.#isFinished ? 'done' : 'end', signal));
  }

  /** Call it just after a heartbeat. While we seemed stale, a push may have come, used our notes, committed and gone. */
  async #wasAlwaysLive(signal: AbortSignal): Promise<boolean> {
    const { own, others } = await this.#list(signal);
    return (
      own?.hasLease === true &&
      !hasLapsed(own) &&
      !others.some(({ kind, state }) => kind === 'push' && state === 'live')
    );
  }

  /**
   * Without a heartbeat, nothing tells how long we have been silent. But a push that went on from our notes either can
   * still commit, or has: so the jobs are listed first, and then the backups.
   */
  async #hasNoSuccessor(signal: AbortSignal): Promise<boolean> {
    const { own, others } = await this.#list(signal);
    if (!own?.hasLease || others.some(({ kind, hasLease, hasStopped }) => kind === 'push' && hasLease && !hasStopped))
      return false;
    const startedAtMs = Math.min(...own.records.map(({ modifiedAt }) => modifiedAt.getTime()));
    for await (const { modifiedAt } of this.#repository.storage.list(manifestName(this.#source, ''), { signal })) {
      if (modifiedAt.getTime() > startedAtMs) return false;
    }
    return true;
  }

  async #list(signal: AbortSignal): Promise<{ own: RecordedJob | undefined; others: RecordedJob[] }> {
    const jobs = await listJobs({ storage: this.#repository.storage, signal }, this.#source, this.id);
    const own = jobs.find(({ id }) => id === this.id);
    this.lastSeenAt = own?.lastSeenAt ?? null;
    return { own, others: jobs.filter((job) => job !== own) };
  }

  #beat(signal: AbortSignal): Promise<void> {
    return this.#put(`beat-${this.#nextNumber()}`, signal);
  }

  #put(record: RecordName, signal: AbortSignal, payload: Buffer = NOTHING): Promise<void> {
    const name = recordName(this.#source, this.id, record);
    this.#records.add(name);
    const { storage, key } = this.#repository;
    return storage.put(name, encodeRecord(name, key, payload), { signal, isShortLived: true });
  }

  async #delete(names: ReadonlySet<string>, timeoutMs = PARTING_TIMEOUT_MS): Promise<boolean> {
    if (names.size === 0) return true;
    const { storage } = this.#repository;
    return succeeds(timeoutMs, (signal) => storage.delete([...names], { signal, removesFolders: true }));
  }

  #nextNumber(): string {
    return String(++this.#count).padStart(8, '0');
  }
}

/** Whether `call` resolves in time. A caller's own storage may ignore the signal, so this does not wait for it. */
async function succeeds(timeoutMs: number, call: (signal: AbortSignal) => Promise<unknown>): Promise<boolean> {
  return (await within(timeoutMs, call).catch(() => TIMED_OUT)) !== TIMED_OUT;
}

/**
 * Makes a backup exist, unless a prune has taken the job for dead and so may have deleted its packs.
 * From `onStoring` on, the backup may exist even if this rejects.
 */
export async function commitBackup(
  job: Job,
  repository: Repository,
  lease: Lease,
  manifest: Manifest,
  onStoring?: () => void,
): Promise<void> {
  const { id, source } = manifest.summary;
  await lease.confirm(id);
  job.signal.throwIfAborted();
  onStoring?.();
  job.aftermath = `backup ${id} may exist all the same, so check \`direct-backup list\` first`;
  await repository.commit(manifest);
  await lease.confirm(id).catch(async (error: unknown) => {
    // Only a job that stood still for minutes since the last check can have been revoked, so no news is good news.
    if (!hasCode(error, 'JOB_REVOKED')) return;
    await repository.storage.delete([manifestName(source.id, id)], { signal: job.signal });
    job.aftermath = undefined;
    throw error;
  });
  job.aftermath = undefined;
  await setMark(repository, 'committed', source.id, id).catch((error: unknown) =>
    job.warn(`backup ${id} is complete, but verify could not tell if its manifest went missing: ${messageOf(error)}`),
  );
}
