export type { Duration } from './common/duration.js';
export { BackupError, type ErrorCode } from './common/errors.js';
export type { JobOptions, Progress } from './common/progress.js';
export { allocateAligned } from './io/aligned-buffer.js';
export type { DirectFile, IoChoice, IoMode, OpenDirectOptions } from './io/direct-file.js';
export type { DirectReadStreamOptions } from './io/direct-read-stream.js';
export type { ReadPlan, ReadPlanInput } from './io/read-plan.js';
export type { Footprint } from './job/footprint.js';
export type { Restraint } from './job/job.js';
export type { LockOptions } from './job/lock.js';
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
  type EventsOptions,
  type ExportOptions,
  type ExtractOptions,
  events,
  exportBackup,
  extract,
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
  type MountOptions,
  mount,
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
  type ServeOptions,
  type SetupOptions,
  type StatusOptions,
  serve,
  setup,
  status,
  unpin,
  type VerifyOptions,
  verify,
  type WalFetchOptions,
  type WalPushOptions,
  type WalStreamOptions,
  walFetch,
  walPush,
  walStream,
} from './library/calls.js';
export type { RepositoryOptions } from './library/checked-options.js';
export { createDirectReadStream, openDirect, planReads } from './library/reading.js';
export { detectStripe, type Stripe } from './linux/stripe.js';
export type { AdoptOptions, AdoptResult } from './operations/adopt/adopt.js';
export type { ClusterProcess } from './operations/backpressure/cgroups/roles.js';
export type { Decision } from './operations/backpressure/control/controller.js';
export type { Floor, Tier } from './operations/backpressure/control/policy.js';
export type { BackpressureReport } from './operations/backpressure/report.js';
export type { BackpressureOptions } from './operations/backpressure/watch.js';
export type { BenchOptions, BenchResult, BenchRow } from './operations/bench/bench.js';
export type { CopyProblem, CopyResult } from './operations/copy/copy.js';
export type { DoctorResult } from './operations/doctor/doctor.js';
export type { DoctorCheck, Finding } from './operations/doctor/finding.js';
export type { AmcheckOutcome, QueryOutcome } from './operations/drill/checks.js';
export type { DrillResult } from './operations/drill/drill.js';
export type { ArchivedEvent } from './operations/events/event.js';
export type { EventsResult } from './operations/events/events.js';
export type { ExportResult } from './operations/export/export.js';
export type { ExtractResult } from './operations/extract/extract.js';
export type { ForgetResult } from './operations/forget/forget.js';
export type { InitResult } from './operations/init/init.js';
export type { KeyAddResult, KeyInfo, KeyListResult, KeyRemoveResult } from './operations/key/key.js';
export type { BackupFault } from './operations/list/backup-faults.js';
export type { BackupInfo, ListResult, SourceInfo } from './operations/list/list.js';
export type { RestoreOutlook } from './operations/list/outlook.js';
export type { RecoverableSpan, WalGap } from './operations/list/recovery-spans.js';
export type { RestoreFault } from './operations/list/restore-faults.js';
export type { MountedBackup, MountResult } from './operations/mount/mount.js';
export type { PinResult } from './operations/pin/pin.js';
export type { KeptBackup, PrunedBackup, PruneResult } from './operations/prune/prune.js';
export type { KeepReason } from './operations/prune/retention.js';
export type { Changes } from './operations/push/incremental/changes.js';
export type { PushResult, PushSkipped, RepositoryOutcome, StoredBackup, Upkeep } from './operations/push/result.js';
export type { DamagedPages } from './operations/push/totals.js';
export type { Recovery } from './operations/restore/recovery/setup.js';
export type { RestoreResult } from './operations/restore/restore.js';
export type { ServedServer } from './operations/serve/options.js';
export type { ServeResult } from './operations/serve/serve.js';
export type { SetupFile } from './operations/setup/files/setup-file.js';
export type { SetupResult } from './operations/setup/setup.js';
export type { CarriedOptions, ConfiguredSettings, SetupConfiguration } from './operations/setup/setup-options.js';
export type { SetupStep } from './operations/setup/steps.js';
export type { StatusLimits } from './operations/status/limits.js';
export type {
  BacklogStatus,
  RepositoryStatus,
  SourceStatus,
  StatusCheck,
  StatusProblem,
  StatusResult,
  StreamStatus,
} from './operations/status/report.js';
export type { LostTime, Problem } from './operations/verify/problems.js';
export type { VerifyResult } from './operations/verify/verify.js';
export type { WalFetchResult } from './operations/wal-fetch/wal-fetch.js';
export { WalPartlyArchivedError, type WalPushResult } from './operations/wal-push/wal-push.js';
export type { WalOutcome } from './operations/wal-push/writers.js';
export type { WalStreamResult } from './operations/wal-stream/wal-stream.js';
export type { ClusterInfo, Tablespace } from './postgres/cluster-info.js';
export type { RecoveryOptions, TimeInZones } from './recovery/target.js';
export type { KeyOptions, RepositoryInput, RepositorySettings } from './repository/input.js';
export type { DrillRecord, VerifyRecord } from './repository/records/results.js';
export type {
  CallOptions,
  ClearOptions,
  DeleteOptions,
  GetOptions,
  ListOptions as StorageListOptions,
  PutOptions,
  Storage,
  StoredObject,
} from './storage/storage.js';
export type { Tuning } from './workers/memory-plan.js';
