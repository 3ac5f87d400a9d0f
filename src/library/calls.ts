// The operations as programs call them.

import * as adopting from '../operations/adopt/adopt.js';
import * as slowing from '../operations/backpressure/backpressure.js';
import type { BackpressureReport } from '../operations/backpressure/report.js';
import type { BackpressureOptions } from '../operations/backpressure/watch.js';
import * as benching from '../operations/bench/bench.js';
import * as copying from '../operations/copy/copy.js';
import * as examining from '../operations/doctor/doctor.js';
import * as drilling from '../operations/drill/drill.js';
import * as searching from '../operations/events/events.js';
import * as exporting from '../operations/export/export.js';
import * as extracting from '../operations/extract/extract.js';
import type * as ownExtract from '../operations/extract/options.js';
import * as forgetting from '../operations/forget/forget.js';
import * as creating from '../operations/init/init.js';
import * as keys from '../operations/key/key.js';
import * as listing from '../operations/list/list.js';
import type * as mounting from '../operations/mount/mount.js';
import * as pinning from '../operations/pin/pin.js';
import * as pruning from '../operations/prune/prune.js';
import type * as ownPush from '../operations/push/options.js';
import * as pushing from '../operations/push/push.js';
import type { PushResult, PushSkipped } from '../operations/push/result.js';
import * as restoring from '../operations/restore/restore.js';
import type * as ownServe from '../operations/serve/options.js';
import type * as serving from '../operations/serve/serve.js';
import * as settingUp from '../operations/setup/setup.js';
import type { SetupOptions as OwnSetupOptions } from '../operations/setup/setup-options.js';
import type { StatusResult } from '../operations/status/report.js';
import * as monitoring from '../operations/status/status.js';
import * as verifying from '../operations/verify/verify.js';
import * as fetching from '../operations/wal-fetch/wal-fetch.js';
import * as archiving from '../operations/wal-push/wal-push.js';
import * as streaming from '../operations/wal-stream/wal-stream.js';
import { refusePlainByMistake } from '../repository/plain-choice.js';
import { checkedOptions, type WithRepositories } from './checked-options.js';

export type PushOptions = WithRepositories<ownPush.PushOptions>;
export type PushIfRoleOptions = WithRepositories<ownPush.PushIfRoleOptions>;
export type RestoreOptions = WithRepositories<restoring.RestoreOptions>;
export type EventsOptions = WithRepositories<searching.EventsOptions>;
export type ExtractOptions = WithRepositories<ownExtract.ExtractOptions>;
export type ServeOptions = WithRepositories<ownServe.ServeOptions>;
export type MountOptions = WithRepositories<mounting.MountOptions>;
export type ListOptions = WithRepositories<listing.ListOptions>;
export type VerifyOptions = WithRepositories<verifying.VerifyOptions>;
export type DrillOptions = WithRepositories<drilling.DrillOptions>;
export type StatusOptions = WithRepositories<monitoring.StatusOptions>;
export type DoctorOptions = WithRepositories<examining.DoctorOptions>;
export type PruneOptions = WithRepositories<pruning.PruneOptions>;
export type ForgetOptions = WithRepositories<forgetting.ForgetOptions>;
export type PinOptions = WithRepositories<pinning.PinOptions>;
export type CopyOptions = WithRepositories<copying.CopyOptions>;
export type ExportOptions = WithRepositories<exporting.ExportOptions>;
export type InitOptions = WithRepositories<creating.InitOptions>;
export type KeyAddOptions = WithRepositories<keys.KeyAddOptions>;
export type KeyListOptions = WithRepositories<keys.KeyListOptions>;
export type KeyRemoveOptions = WithRepositories<keys.KeyRemoveOptions>;
export type WalPushOptions = WithRepositories<archiving.WalPushOptions>;
export type WalStreamOptions = WithRepositories<streaming.WalStreamOptions>;
export type WalFetchOptions = WithRepositories<fetching.WalFetchOptions>;
export type SetupOptions = WithRepositories<OwnSetupOptions, string>;

/**
 * Backs up a running primary, a standby, a stopped cluster or a plain directory. It resolves if any repository got the
 * backup, so with several look at `repos`. If it rejects, no backup was made, unless the hint says that the very last
 * write may have arrived.
 */
export function push(options: PushOptions & { readonly ifRole?: undefined }): Promise<PushResult>;
export function push(options: PushIfRoleOptions): Promise<PushResult | PushSkipped>;
export async function push(options: PushIfRoleOptions): Promise<PushResult | PushSkipped> {
  const own = checkedOptions<ownPush.PushIfRoleOptions>('push', options);
  refusePlainByMistake(own.repos ?? [], own);
  return pushing.push(own);
}

/** Restores a backup, checking every byte, and recovers it to its target, durably. If it rejects, PostgreSQL will not start from what is left. */
export async function restore(options: RestoreOptions): Promise<restoring.RestoreResult> {
  return restoring.restore(checkedOptions('restore', options));
}

/** The committed transactions that dropped, truncated, deleted or updated much, and the restore points. Time that the archive does not cover is a warning. */
export async function events(options: EventsOptions = {}): Promise<searching.EventsResult> {
  return searching.events(checkedOptions('events', options));
}

/** Gets tables, schemas or a database back as they were at a target, and fetches nothing else. If it rejects, a file at `output` and the database of `into` are as they were. */
export async function extract(options: ExtractOptions): Promise<extracting.ExtractResult> {
  return extracting.extract(checkedOptions('extract', options));
}

/**
 * Starts PostgreSQL on a backup whose pages are fetched as they are read, and tells `onReady`. From then on `signal` stops
 * the server, and the call resolves. Only a `fill` that has not ended then rejects, with the code `ABORTED`.
 */
export async function serve(options: ServeOptions): Promise<serving.ServeResult> {
  const own = checkedOptions<ownServe.ServeOptions>('serve', options);
  // Nothing of FUSE is loaded for the other calls.
  return (await import('../operations/serve/serve.js')).serve(own);
}

/** Shows a backup's files, read-only and to this user alone, and tells `onReady`. From then on `signal` unmounts it, and the call resolves. */
export async function mount(options: MountOptions): Promise<mounting.MountResult> {
  const own = checkedOptions<mounting.MountOptions>('mount', options);
  return (await import('../operations/mount/mount.js')).mount(own);
}

/** Turns a sealed copy into the original. */
export async function adopt(options: adopting.AdoptOptions): Promise<adopting.AdoptResult> {
  return adopting.adopt(checkedOptions('adopt', options));
}

/** The backups in a repository and what can be recovered. A backup whose manifest is damaged is left out, with a warning. */
export async function list(options: ListOptions = {}): Promise<listing.ListResult> {
  return listing.list(checkedOptions('list', options));
}

/** Reads back what is stored and checks it. Damage is a result; only a failure to look is an error. */
export async function verify(options: VerifyOptions = {}): Promise<verifying.VerifyResult> {
  return verifying.verify(checkedOptions('verify', options));
}

/**
 * Restores a backup into scratch space, recovers it with a private server, checks it, records the result and cleans up.
 * A backup that fails resolves with `ok: false`. A drill that cannot be held rejects, and records nothing.
 */
export async function drill(options: DrillOptions = {}): Promise<drilling.DrillResult> {
  return drilling.drill(checkedOptions('drill', options));
}

/**
 * The health of the backups, for monitoring. It writes only a cache and connects to no database. Ill health, a repository
 * that cannot be read included, is in the result; only a wrong option or a `dir` that cannot be read rejects.
 */
export async function status(options: StatusOptions = {}): Promise<StatusResult> {
  return monitoring.status(checkedOptions('status', options));
}

/**
 * Says what this host, cluster and repositories will do, what is wrong, and how to mend it. Whatever is wrong is a
 * finding, not a rejection. It stores one small object in each repository and removes it, and makes a primary that
 * archives finish its WAL segment. It changes no setting and creates no repository.
 */
export async function doctor(options: DoctorOptions): Promise<examining.DoctorResult> {
  return examining.doctor(checkedOptions('doctor', options));
}

/** Deletes the backups that no rule keeps, the WAL that only they needed, and what killed jobs left. */
export async function prune(options: PruneOptions = {}): Promise<pruning.PruneResult> {
  return pruning.prune(checkedOptions('prune', options));
}

/** Deletes one backup, a stray timeline or a whole source. */
export async function forget(options: ForgetOptions): Promise<forgetting.ForgetResult> {
  return forgetting.forget(checkedOptions('forget', options));
}

/** Exempts a backup from `prune`. Once this resolves, no prune deletes it, not even one that is under way. */
export async function pin(options: PinOptions): Promise<pinning.PinResult> {
  return pinning.pin(checkedOptions('pin', options));
}

/** Puts a backup under the rules again. Like `prune`, it needs the right to delete. */
export async function unpin(options: PinOptions): Promise<pinning.PinResult> {
  return pinning.unpin(checkedOptions('unpin', options));
}

/** Sends another repository the backups and WAL that it lacks. Damage is a result, and stops only what needs it. */
export async function copy(options: CopyOptions): Promise<copying.CopyResult> {
  return copying.copy(checkedOptions('copy', options));
}

/** Writes a backup as a pax tar stream, checking every page. If it rejects, PostgreSQL will not start from the stream. */
export async function exportBackup(options: ExportOptions): Promise<exporting.ExportResult> {
  return exporting.exportBackup(checkedOptions('exportBackup', options));
}

/** Makes a repository unless it exists. Unlike `push`, it does so even where this host has used one before. */
export async function init(options: InitOptions = {}): Promise<creating.InitResult> {
  const own = checkedOptions<creating.InitOptions>('init', options);
  refusePlainByMistake(own.repo === undefined ? [] : [own.repo], own);
  return creating.init(own);
}

/** Lets one more key file or passphrase open an encrypted repository. No data is rewritten. */
export async function keyAdd(options: KeyAddOptions): Promise<keys.KeyAddResult> {
  return keys.keyAdd(checkedOptions('keyAdd', options));
}

/** Lists the keys that open an encrypted repository. */
export async function keyList(options: KeyListOptions): Promise<keys.KeyListResult> {
  return keys.keyList(checkedOptions('keyList', options));
}

/** Deletes a key's slot, unless it is the last. The master key stays, so whoever has learnt that can still read. */
export async function keyRemove(options: KeyRemoveOptions): Promise<keys.KeyRemoveResult> {
  return keys.keyRemove(checkedOptions('keyRemove', options));
}

/**
 * Archives one WAL file, and resolves only once it is durable in every required repository, and in at least one. Under
 * the launcher it takes the backlog along.
 */
export async function walPush(options: WalPushOptions): Promise<archiving.WalPushResult> {
  return archiving.walPush(checkedOptions('walPush', options));
}

/** Stores the unfinished segment's new WAL until `signal` stops it, and then resolves. */
export async function walStream(options: WalStreamOptions): Promise<streaming.WalStreamResult> {
  return streaming.walStream(checkedOptions('walStream', options));
}

/** Fetches one archived file and verifies it. Whenever there is doubt whether it exists, the call rejects. */
export async function walFetch(options: WalFetchOptions): Promise<fetching.WalFetchResult> {
  return fetching.walFetch(checkedOptions('walFetch', options));
}

/**
 * The server's settings and the systemd units that keep a cluster backed up, and the steps that install them.
 * It contacts neither the server nor a repository, and writes only into `output`.
 */
export async function setup(options: SetupOptions): Promise<settingUp.SetupResult> {
  const own = checkedOptions<OwnSetupOptions>('setup', options);
  // With configuration files, the repositories may be names, and have their keys there.
  if (!own.configuration) refusePlainByMistake(own.repos ?? [], own);
  return settingUp.setup(own);
}

/** Compares direct and buffered reads of a directory. It writes nothing and drops nothing from the page cache. */
export async function benchReads(options: benching.BenchOptions): Promise<benching.BenchResult> {
  return benching.benchReads(checkedOptions('benchReads', options));
}

/**
 * Slows a cluster's clients while its WAL is made faster than it is archived. Without `once` or `dryRun` it runs until
 * `signal` stops it, lifts its caps, and rejects with the code `ABORTED`.
 */
export async function backpressure(options: BackpressureOptions): Promise<BackpressureReport> {
  return slowing.backpressure(checkedOptions('backpressure', options));
}

/** Lifts every cap on a cluster, whoever set it. */
export async function releaseBackpressure(options: { readonly dir: string }): Promise<{ readonly released: boolean }> {
  return slowing.releaseBackpressure(checkedOptions('releaseBackpressure', options));
}
