export { backpressure, releaseBackpressure } from './backpressure/backpressure.js';
export type { Decision } from './backpressure/controller.js';
export type { Floor, Tier } from './backpressure/policy.js';
export type { BackpressureReport } from './backpressure/report.js';
export type { ClusterProcess } from './backpressure/roles.js';
export type { BackpressureOptions } from './backpressure/watch.js';
export type { DamagedPages } from './backup/catalogue.js';
export type { Changes } from './backup/incremental/changes.js';
export { push } from './backup/push.js';
export type { PushIfRoleOptions, PushOptions } from './backup/push-options.js';
export type { PushResult, PushSkipped, RepositoryOutcome, StoredBackup, Upkeep } from './backup/push-result.js';
export { type CopyOptions, type CopyProblem, type CopyResult, copy } from './copy/copy.js';
export { type DoctorOptions, type DoctorResult, doctor } from './doctor/doctor.js';
export type { DoctorCheck, Finding } from './doctor/finding.js';
export type { AmcheckOutcome, QueryOutcome } from './drill/checks.js';
export { type DrillOptions, type DrillResult, drill } from './drill/drill.js';
export type { Duration } from './duration.js';
export { BackupError, type ErrorCode } from './errors.js';
export { type ExportOptions, type ExportResult, exportBackup } from './export/export.js';
export { allocateAligned } from './io/aligned-buffer.js';
export { type DirectFile, type IoChoice, type IoMode, type OpenDirectOptions, openDirect } from './io/direct-file.js';
export { createDirectReadStream, type DirectReadStreamOptions } from './io/direct-read-stream.js';
export { planReads, type ReadPlan, type ReadPlanInput } from './io/read-plan.js';
export { detectStripe, type Stripe } from './io/stripe.js';
export { type ForgetOptions, type ForgetResult, forget } from './maintain/forget.js';
export { type InitOptions, type InitResult, init } from './maintain/init.js';
export {
  type KeyAddOptions,
  type KeyAddResult,
  type KeyInfo,
  type KeyListOptions,
  type KeyListResult,
  type KeyRemoveOptions,
  type KeyRemoveResult,
  keyAdd,
  keyList,
  keyRemove,
} from './maintain/keys.js';
export {
  type BackupInfo,
  type ListOptions,
  type ListResult,
  list,
  type RecoverableSpan,
  type WalGap,
} from './maintain/list.js';
export { type PinOptions, type PinResult, pin, unpin } from './maintain/pin.js';
export type { LostTime, Problem } from './maintain/problems.js';
export {
  type KeptBackup,
  type PrunedBackup,
  type PruneOptions,
  type PruneResult,
  prune,
} from './maintain/prune/prune.js';
export type { KeepReason } from './maintain/prune/retention.js';
export { type BenchOptions, type BenchResult, type BenchRow, benchReads } from './maintain/read-bench.js';
export { type VerifyOptions, type VerifyResult, verify } from './maintain/verify.js';
export type { Tuning } from './pipeline/budget.js';
export type { Footprint } from './pipeline/footprint.js';
export type { LockOptions } from './pipeline/job-lock.js';
export type { KeyOptions, RepositoryInput, RepositorySettings } from './pipeline/repository-input.js';
export type { Restraint } from './pipeline/restraint.js';
export type { ClusterInfo, Tablespace } from './postgres/cluster-info.js';
export type { JobOptions, Progress } from './progress.js';
export type { RecoveryOptions } from './recovery/target.js';
export type { DrillRecord } from './repository/drill-records.js';
export { type AdoptOptions, type AdoptResult, adopt } from './restore/adopt.js';
export type { Recovery } from './restore/recovery-setup.js';
export { type RestoreOptions, type RestoreResult, restore } from './restore/restore.js';
export { type SetupResult, setup } from './setup/setup.js';
export type { SetupFile } from './setup/setup-file.js';
export type { CarriedOptions, ConfiguredSettings, SetupConfiguration, SetupOptions } from './setup/setup-options.js';
export type { SetupStep } from './setup/steps.js';
export type { StatusLimits } from './status/limits.js';
export type {
  BacklogStatus,
  RepositoryStatus,
  SourceStatus,
  StatusCheck,
  StatusProblem,
  StatusResult,
} from './status/report.js';
export { type StatusOptions, status } from './status/status.js';
export type {
  CallOptions,
  ClearOptions,
  DeleteOptions,
  GetOptions,
  PutOptions,
  Storage,
  StoredObject,
} from './storage/storage.js';
export type { WalOutcome } from './wal/archive-writers.js';
export { type WalFetchOptions, type WalFetchResult, walFetch } from './wal/wal-fetch.js';
export { WalPartlyArchivedError, type WalPushOptions, type WalPushResult, walPush } from './wal/wal-push.js';
