export type { Decision } from './backpressure/controller.js';
export type { Floor, Tier } from './backpressure/policy.js';
export type { BackpressureReport } from './backpressure/report.js';
export type { ClusterProcess } from './backpressure/roles.js';
export type { BackpressureOptions } from './backpressure/watch.js';
export type { DamagedPages } from './backup/catalogue.js';
export type { Changes } from './backup/incremental/changes.js';
export type { PushResult, PushSkipped, RepositoryOutcome, StoredBackup, Upkeep } from './backup/push-result.js';
export type { CopyProblem, CopyResult } from './copy/copy.js';
export type { DoctorResult } from './doctor/doctor.js';
export type { DoctorCheck, Finding } from './doctor/finding.js';
export type { AmcheckOutcome, QueryOutcome } from './drill/checks.js';
export type { DrillResult } from './drill/drill.js';
export type { Duration } from './duration.js';
export { BackupError, type ErrorCode } from './errors.js';
export type { ExportResult } from './export/export.js';
export { allocateAligned } from './io/aligned-buffer.js';
export type { DirectFile, IoChoice, IoMode, OpenDirectOptions } from './io/direct-file.js';
export type { DirectReadStreamOptions } from './io/direct-read-stream.js';
export type { ReadPlan, ReadPlanInput } from './io/read-plan.js';
export { detectStripe, type Stripe } from './io/stripe.js';
export {
  adopt,
  backpressure,
  benchReads,
  type CopyOptions,
  copy,
  type DoctorOptions,
  type DrillOptions,
  doctor,
  drill,
  type ExportOptions,
  exportBackup,
  type ForgetOptions,
  forget,
  type InitOptions,
  init,
  type KeyAddOptions,
  type KeyListOptions,
  type KeyRemoveOptions,
  keyAdd,
  keyList,
  keyRemove,
  type ListOptions,
  list,
  type PinOptions,
  type PruneOptions,
  type PushIfRoleOptions,
  type PushOptions,
  pin,
  prune,
  push,
  type RestoreOptions,
  releaseBackpressure,
  restore,
  type SetupOptions,
  type StatusOptions,
  setup,
  status,
  unpin,
  type VerifyOptions,
  verify,
  type WalFetchOptions,
  type WalPushOptions,
  walFetch,
  walPush,
} from './library/calls.js';
export type { RepositoryOptions } from './library/checked-options.js';
export { createDirectReadStream, openDirect, planReads } from './library/reading.js';
export type { BackupFault } from './maintain/backup-faults.js';
export type { ForgetResult } from './maintain/forget.js';
export type { InitResult } from './maintain/init.js';
export type { KeyAddResult, KeyInfo, KeyListResult, KeyRemoveResult } from './maintain/keys.js';
export type { BackupInfo, ListResult, SourceInfo } from './maintain/list.js';
export type { RestoreOutlook } from './maintain/outlook.js';
export type { PinResult } from './maintain/pin.js';
export type { LostTime, Problem } from './maintain/problems.js';
export type { KeptBackup, PrunedBackup, PruneResult } from './maintain/prune/prune.js';
export type { KeepReason } from './maintain/prune/retention.js';
export type { BenchOptions, BenchResult, BenchRow } from './maintain/read-bench.js';
export type { RecoverableSpan, WalGap } from './maintain/recovery-spans.js';
export type { RestoreFault } from './maintain/restore-faults.js';
export type { VerifyResult } from './maintain/verify.js';
export type { Tuning } from './pipeline/budget.js';
export type { Footprint } from './pipeline/footprint.js';
export type { LockOptions } from './pipeline/job-lock.js';
export type { KeyOptions, RepositoryInput, RepositorySettings } from './pipeline/repository-input.js';
export type { Restraint } from './pipeline/restraint.js';
export type { ClusterInfo, Tablespace } from './postgres/cluster-info.js';
export type { JobOptions, Progress } from './progress.js';
export type { RecoveryOptions, TimeInZones } from './recovery/target.js';
export type { DrillRecord } from './repository/drill-records.js';
export type { VerifyRecord } from './repository/verifications.js';
export type { AdoptOptions, AdoptResult } from './restore/adopt.js';
export type { Recovery } from './restore/recovery-setup.js';
export type { RestoreResult } from './restore/restore.js';
export type { SetupResult } from './setup/setup.js';
export type { SetupFile } from './setup/setup-file.js';
export type { CarriedOptions, ConfiguredSettings, SetupConfiguration } from './setup/setup-options.js';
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
export type { WalFetchResult } from './wal/wal-fetch.js';
export { WalPartlyArchivedError, type WalPushResult } from './wal/wal-push.js';
