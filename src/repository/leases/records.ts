import { randomBytes } from 'node:crypto';
import * as v from 'valibot';
import type { MasterKey } from '../../codec/cipher.js';
import { FrameCodec } from '../../codec/frame-codec.js';
import { isProcessGone, ownProcessMark } from '../../linux/process-mark.js';
import type { StoredObject } from '../../storage/storage.js';
import { mustExist, onlyDamage } from '../format/damage.js';
import { Lsn, parseStored } from '../format/json.js';
import { jobsPrefix } from '../format/layout.js';
import { decodeObject, encodeObject, maxObjectBytes } from '../format/whole-object.js';
import type { Repository } from '../repository.js';

// A job's state follows from the names and times of its records, so one listing tells all.

/** A job that has stored no record for this long is over. Three times as long as a request is retried. */
export const STALE_AFTER_MS = 15 * 60_000;
export const NOTE_BYTES_MAX = 8 * 1024 * 1024;

const JOB_ID = /^([a-z]+)-\d{8}T\d{9}Z-[0-9a-f]{8}(?:-(.+))?$/;

export type JobKind = 'push' | 'copy' | 'export' | 'restore' | 'verify' | 'prune' | 'election';

/** `end` leaves the notes for another job to go on from; `done` says that they are of no more use. */
export type RecordName =
  'start' | `beat-${string}` | `note-${string}` | `commit-${string}` | 'resumes' | 'end' | 'done';

export interface RecordedJob {
  readonly id: string;
  /** A later release may have more kinds. */
  readonly kind: JobKind | (string & {});
  /** Over: ended, stale, revoked, or its process on this host is gone. */
  readonly state: 'live' | 'over';
  /** It ended or its process is gone. Any other job that is over may only be paused. */
  readonly hasStopped: boolean;
  /** Its start record is there. Deleting that record revokes it. */
  readonly hasLease: boolean;
  /** By the store's clock. */
  readonly lastSeenAt: Date;
  /** Object names, in order. None once it is revoked or done. */
  readonly notes: readonly string[];
  /** It goes on from another's notes, and so may use packs that no manifest names. */
  readonly resumes: boolean;
  /** The backups that it was about to commit. */
  readonly commits: readonly string[];
  readonly records: readonly StoredObject[];
}

/** Ids of one kind sort by the time at which they were made. */
export function newJobId(kind: JobKind): string {
  const time = new Date().toISOString().replace(/[-:.]/g, '');
  return [kind, time, randomBytes(4).toString('hex'), ownProcessMark()].filter(Boolean).join('-');
}

export function recordName(source: string, jobId: string, record: RecordName): string {
  return `${jobsPrefix(source)}${jobId}/${record}`;
}

export function isJobRecord(name: string): boolean {
  return JOB_ID.test(/^jobs\/[\w.-]+\/([\w.-]+)\/[\w.-]+$/.exec(name)?.[1] ?? '');
}

export function encodeRecord(name: string, key: MasterKey | null, payload: Buffer): Buffer {
  return encodeObject(name, key, [payload], new FrameCodec());
}

/** The payload of a note, or of any other record. */
export async function readNote({ storage, signal, key }: Repository, name: string): Promise<Buffer> {
  const object = await mustExist(name, storage.get(name, { signal, maxBytes: maxObjectBytes([NOTE_BYTES_MAX]) }));
  return Buffer.concat([...decodeObject(name, key, object, new FrameCodec(), NOTE_BYTES_MAX)]);
}

const Start = v.object({ walFromLsn: v.optional(v.nullable(Lsn)) });
/** A push says from where on it may need archived WAL, or null for none, and thereby that it will say if it `resumes`. */
export type JobStart = v.InferOutput<typeof Start>;

/** Null if that record is gone or damaged. */
export async function readStart(repository: Repository, { records }: RecordedJob): Promise<JobStart | null> {
  const name = records.find((record) => record.name.endsWith('/start'))?.name;
  try {
    return name ? parseStored(name, Start, String(await readNote(repository, name))) : null;
  } catch (error) {
    onlyDamage(error);
    return null;
  }
}

/** The jobs on a source, by id. The latest record of the job `ownId` tells the time; without one, this host's clock. */
export async function listJobs(
  { storage, signal }: Pick<Repository, 'storage' | 'signal'>,
  source: string,
  ownId?: string,
): Promise<RecordedJob[]> {
  const prefix = jobsPrefix(source);
  const byJob = new Map<string, StoredObject[]>();
  for await (const record of storage.list(prefix, { signal })) {
    const [id = ''] = record.name.slice(prefix.length).split('/');
    if (!JOB_ID.test(id)) continue;
    const records = byJob.get(id) ?? [];
    records.push(record);
    byJob.set(id, records);
  }
  // A listing takes time. Only a record from before it began proves that another job has been silent until then.
  const nowMs = ownId === undefined ? Date.now() : newestMs(byJob.get(ownId) ?? []);
  return [...byJob].sort(([a], [b]) => (a < b ? -1 : 1)).map(([id, records]) => describeJob(id, records, nowMs));
}

/** Takes away these jobs' leases, and with them their notes. A job that wakes finds out when it next confirms. */
export async function revokeJobs(
  { storage, signal }: Repository,
  source: string,
  jobs: readonly RecordedJob[],
): Promise<void> {
  const names = jobs.filter(({ hasLease }) => hasLease).map(({ id }) => recordName(source, id, 'start'));
  if (names.length > 0) await storage.delete(names, { signal, removesFolders: true });
}

/** Whether there was a time at which others could take this job for stale. */
export function hasLapsed({ records }: RecordedJob): boolean {
  const times = records.map(({ modifiedAt }) => modifiedAt.getTime()).sort((a, b) => a - b);
  return times.some((time, i) => time - (times[i - 1] ?? time) > STALE_AFTER_MS);
}

function describeJob(id: string, records: StoredObject[], nowMs: number): RecordedJob {
  const [, kind = '', processMark] = JOB_ID.exec(id) ?? [];
  const names = records.map(({ name }) => name).sort();
  const named = (start: string): string[] => names.filter((name) => name.includes(`/${id}/${start}`));
  const has = (record: RecordName): boolean => named(record).length > 0;
  const lastSeenMs = newestMs(records);
  const hasLease = has('start');
  const hasStopped = has('end') || has('done') || (processMark !== undefined && isProcessGone(processMark));
  return {
    id,
    kind,
    state: hasLease && !hasStopped && nowMs - lastSeenMs <= STALE_AFTER_MS ? 'live' : 'over',
    hasStopped,
    hasLease,
    lastSeenAt: new Date(lastSeenMs),
    notes: hasLease && !has('done') ? named('note-') : [],
    resumes: has('resumes'),
    commits: named('commit-').map((name) => name.slice(name.lastIndexOf('/commit-') + '/commit-'.length)),
    records,
  };
}

function newestMs(records: readonly StoredObject[]): number {
  return records.reduce((newest, { modifiedAt }) => Math.max(newest, modifiedAt.getTime()), 0);
}
