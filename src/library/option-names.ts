// The options of each call, for the checks at run time. The compiler keeps each list equal to its type.
import type { BackpressureOptions } from '../backpressure/watch.js';
import type { PushIfRoleOptions } from '../backup/push-options.js';
import type { CopyOptions } from '../copy/copy.js';
import type { DoctorOptions } from '../doctor/doctor.js';
import type { DrillOptions } from '../drill/drill.js';
import type { ExportOptions } from '../export/export.js';
import type { OpenDirectOptions } from '../io/direct-file.js';
import type { DirectReadStreamOptions } from '../io/direct-read-stream.js';
import type { ReadPlanInput } from '../io/read-plan.js';
import type { ForgetOptions } from '../maintain/forget.js';
import type { InitOptions } from '../maintain/init.js';
import type { KeyAddOptions, KeyListOptions, KeyRemoveOptions } from '../maintain/keys.js';
import type { ListOptions } from '../maintain/list.js';
import type { PinOptions } from '../maintain/pin.js';
import type { PruneOptions } from '../maintain/prune/prune.js';
import type { BenchOptions } from '../maintain/read-bench.js';
import type { VerifyOptions } from '../maintain/verify.js';
import type { RepositorySettings } from '../pipeline/repository-input.js';
import type { AdoptOptions } from '../restore/adopt.js';
import type { RestoreOptions } from '../restore/restore.js';
import type { SetupOptions } from '../setup/setup-options.js';
import type { StatusOptions } from '../status/status.js';
import type { WalFetchOptions } from '../wal/wal-fetch.js';
import type { WalPushOptions } from '../wal/wal-push.js';

/** Does not compile with a name that `Options` lacks, or without one that it has; the error says which. */
function namesOf<Options>() {
  return <const Names extends readonly (keyof Options & string)[]>(
    names: Names & ([Missing<Options, Names>] extends [never] ? unknown : { missing: Missing<Options, Names> }),
  ): readonly string[] => names;
}

type Missing<Options, Names extends readonly unknown[]> = Exclude<keyof Options, Names[number]>;

const JOB = ['signal', 'onProgress', 'onWarning', 'ownsProcess'] as const;
const KEYS = ['keyFile', 'passphrase'] as const;
const IN_REPOSITORY = [...JOB, ...KEYS, 'repo'] as const;
const IN_SOURCE = [...IN_REPOSITORY, 'source'] as const;
const LANES = ['io', 'readers', 'maxMemory'] as const;
const TUNING = [...LANES, 'readSize'] as const;
const RESTRAINT = ['pace', 'finishWithin', 'timeout', 'maxReadRate', 'maxReadIops', 'maxUploadRate'] as const;
const RETENTION = ['keepLast', 'keepDaily', 'keepWeekly', 'keepMonthly', 'keepWithin', 'keepWal'] as const;
const POLICY = ['baseline', 'tiers', 'interval', 'floor'] as const;
const TARGETS = ['toTime', 'toLsn', 'toName', 'toXid', 'beforeXid', 'toEnd', 'toBackupEnd'] as const;
const RECOVERY = [
  ...IN_SOURCE,
  ...TUNING,
  ...RESTRAINT,
  ...TARGETS,
  'backup',
  'timeline',
  'allowGap',
  'pgBin',
] as const;
const OF_CLUSTER = [...KEYS, ...TUNING, 'dir', 'repos', 'source'] as const;
const PUSH = [
  ...OF_CLUSTER,
  ...RESTRAINT,
  'dbname',
  'checkpoint',
  'compressLevel',
  'changes',
  'maxPackAge',
  'ifRole',
  'lockWait',
] as const;

/** They change no result, so every job takes them and one object can serve several calls. */
export const SHARED_NAMES: readonly string[] = [...JOB, ...TUNING, 'pace', 'finishWithin'];

export const OPTION_NAMES = {
  adopt: namesOf<AdoptOptions>()([...JOB, 'dir', 'dbname', 'dryRun']),
  backpressure: namesOf<BackpressureOptions>()([
    ...POLICY,
    'signal',
    'onWarning',
    'ownsProcess',
    'dir',
    'exemptUsers',
    'once',
    'dryRun',
    'onReport',
  ]),
  benchReads: namesOf<BenchOptions>()([...JOB, 'dir', 'readSizes', 'readers', 'maxBytes', 'beforeEach']),
  copy: namesOf<CopyOptions>()([...IN_SOURCE, ...LANES, ...RESTRAINT, 'to', 'toKeyFile', 'toPassphrase', 'backup']),
  createDirectReadStream: namesOf<DirectReadStreamOptions>()([
    'start',
    'end',
    'readSize',
    'highWaterMark',
    'encoding',
    'io',
    'signal',
  ]),
  doctor: namesOf<DoctorOptions>()([...JOB, ...OF_CLUSTER, 'dbname', 'timeout']),
  drill: namesOf<DrillOptions>()([...RECOVERY, 'query', 'database', 'scratch']),
  exportBackup: namesOf<ExportOptions>()([...IN_SOURCE, ...LANES, ...RESTRAINT, 'backup', 'output']),
  forget: namesOf<ForgetOptions>()([...IN_SOURCE, 'backup', 'timeline', 'dryRun']),
  init: namesOf<InitOptions>()(IN_REPOSITORY),
  keyAdd: namesOf<KeyAddOptions>()([...IN_REPOSITORY, 'newKeyFile', 'newPassphrase', 'label']),
  keyList: namesOf<KeyListOptions>()(IN_REPOSITORY),
  keyRemove: namesOf<KeyRemoveOptions>()([...IN_REPOSITORY, 'id']),
  list: namesOf<ListOptions>()(IN_SOURCE),
  openDirect: namesOf<OpenDirectOptions>()(['io', 'access', 'mode', 'live']),
  pin: namesOf<PinOptions>()([...IN_SOURCE, 'backup']),
  planReads: namesOf<ReadPlanInput>()([
    'stripe',
    'vcpus',
    'memoryBytes',
    'mode',
    'readSize',
    'readers',
    'bytesPerReader',
  ]),
  prune: namesOf<PruneOptions>()([...IN_SOURCE, ...RETENTION, 'dryRun', 'timeout']),
  push: namesOf<PushIfRoleOptions>()([...JOB, ...PUSH, 'full']),
  releaseBackpressure: ['dir'],
  restore: namesOf<RestoreOptions>()([
    ...RECOVERY,
    'dir',
    'standby',
    'noRecover',
    'tablespaceMap',
    'keepArchiving',
    'delta',
    'discardWal',
    'dryRun',
    'lockWait',
  ]),
  setup: namesOf<SetupOptions>()([
    ...PUSH,
    ...RETENTION,
    ...POLICY,
    'exemptUser',
    'patroni',
    'unit',
    'output',
    'configuration',
  ]),
  status: namesOf<StatusOptions>()([...IN_SOURCE, 'dir', 'maxAge', 'maxWalAge', 'maxDrillAge', 'maxBacklog']),
  unpin: namesOf<PinOptions>()([...IN_SOURCE, 'backup']),
  verify: namesOf<VerifyOptions>()([...IN_SOURCE, ...TUNING, ...RESTRAINT, 'backup', 'quick']),
  walFetch: namesOf<WalFetchOptions>()([...IN_SOURCE, 'name', 'path', 'dir', 'prefetch', 'plan']),
  walPush: namesOf<WalPushOptions>()([...JOB, ...OF_CLUSTER, 'path', 'compressLevel']),
} as const;

export const REPOSITORY_SETTING_NAMES = namesOf<RepositorySettings>()([...KEYS, 'repo', 'optional']);
