// The options of each call, for the checks at run time. The compiler keeps each list equal to its type.

import type { OpenDirectOptions } from '../io/direct-file.js';
import type { DirectReadStreamOptions } from '../io/direct-read-stream.js';
import type { ReadPlanInput } from '../io/read-plan.js';
import type { AdoptOptions } from '../operations/adopt/adopt.js';
import type { BackpressureOptions } from '../operations/backpressure/watch.js';
import type { BenchOptions } from '../operations/bench/bench.js';
import type { CopyOptions } from '../operations/copy/copy.js';
import type { DoctorOptions } from '../operations/doctor/doctor.js';
import type { DrillOptions } from '../operations/drill/drill.js';
import type { EventsOptions } from '../operations/events/events.js';
import type { ExportOptions } from '../operations/export/export.js';
import type { ExtractOptions } from '../operations/extract/options.js';
import type { ForgetOptions } from '../operations/forget/forget.js';
import type { InitOptions } from '../operations/init/init.js';
import type { KeyAddOptions, KeyListOptions, KeyRemoveOptions } from '../operations/key/key.js';
import type { ListOptions } from '../operations/list/list.js';
import type { MountOptions } from '../operations/mount/mount.js';
import type { PinOptions } from '../operations/pin/pin.js';
import type { PruneOptions } from '../operations/prune/prune.js';
import type { PushIfRoleOptions } from '../operations/push/options.js';
import type { RestoreOptions } from '../operations/restore/restore.js';
import type { ServeOptions } from '../operations/serve/options.js';
import { RETENTION_OPTIONS } from '../operations/setup/option-names.js';
import type { SetupOptions } from '../operations/setup/setup-options.js';
import type { StatusOptions } from '../operations/status/status.js';
import type { VerifyOptions } from '../operations/verify/verify.js';
import type { WalFetchOptions } from '../operations/wal-fetch/wal-fetch.js';
import type { WalPushOptions } from '../operations/wal-push/wal-push.js';
import type { WalStreamOptions } from '../operations/wal-stream/wal-stream.js';
import type { RepositorySettings } from '../repository/input.js';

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
const WORKERS = ['io', 'readers', 'maxMemory'] as const;
const TUNING = [...WORKERS, 'readSize'] as const;
const THROTTLING = ['pace', 'finishWithin', 'timeout', 'maxReadRate', 'maxReadIops', 'maxUploadRate'] as const;
const POLICY = ['baseline', 'tiers', 'interval', 'floor'] as const;
const TARGETS = ['toTime', 'toLsn', 'toName', 'toXid', 'beforeXid', 'toEnd', 'toBackupEnd'] as const;
const READING = [...IN_SOURCE, ...TUNING, ...THROTTLING] as const;
const RECOVERY = [...READING, ...TARGETS, 'backup', 'timeline', 'allowGap', 'pgBin'] as const;
const ON_DEMAND = [
  ...IN_SOURCE,
  'dir',
  'backup',
  'readers',
  'maxMemory',
  'maxCache',
  'maxReadRate',
  'onReady',
] as const;
const OF_CLUSTER = [...KEYS, ...TUNING, 'dir', 'repos', 'source'] as const;
const PUSH = [
  ...OF_CLUSTER,
  ...THROTTLING,
  'dbname',
  'checkpoint',
  'compressLevel',
  'changes',
  'maxPackAge',
  'ifRole',
  'standbyWait',
  'lockWait',
] as const;

/** They change no result, so every job takes them and one object can serve several calls. */
export const SHARED_NAMES: readonly string[] = [...JOB, ...TUNING, 'pace', 'finishWithin'];

export const OPTION_NAMES = {
  adopt: namesOf<AdoptOptions>()([...JOB, 'dir', 'dbname', 'keyFile', 'dryRun']),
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
  copy: namesOf<CopyOptions>()([...IN_SOURCE, ...WORKERS, ...THROTTLING, 'to', 'toKeyFile', 'toPassphrase', 'backup']),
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
  events: namesOf<EventsOptions>()([
    ...IN_SOURCE,
    'dir',
    'dbname',
    'table',
    'since',
    'until',
    'minRows',
    'timeline',
    'maxReadRate',
    'timeout',
  ]),
  exportBackup: namesOf<ExportOptions>()([...IN_SOURCE, ...WORKERS, ...THROTTLING, 'backup', 'output']),
  extract: namesOf<ExtractOptions>()([
    ...IN_SOURCE,
    ...TUNING,
    ...TARGETS,
    'pace',
    'timeout',
    'maxReadRate',
    'maxReadIops',
    'backup',
    'timeline',
    'allowGap',
    'pgBin',
    'dir',
    'dbname',
    'table',
    'schema',
    'output',
    'dumpArguments',
    'into',
    'scratch',
  ]),
  forget: namesOf<ForgetOptions>()([...IN_SOURCE, 'backup', 'timeline', 'dryRun']),
  init: namesOf<InitOptions>()(IN_REPOSITORY),
  keyAdd: namesOf<KeyAddOptions>()([...IN_REPOSITORY, 'newKeyFile', 'newPassphrase', 'label']),
  keyList: namesOf<KeyListOptions>()(IN_REPOSITORY),
  keyRemove: namesOf<KeyRemoveOptions>()([...IN_REPOSITORY, 'id']),
  list: namesOf<ListOptions>()(IN_SOURCE),
  mount: namesOf<MountOptions>()(ON_DEMAND),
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
  prune: namesOf<PruneOptions>()([...IN_SOURCE, ...RETENTION_OPTIONS, 'keepUnused', 'dryRun', 'timeout']),
  push: namesOf<PushIfRoleOptions>()([...JOB, ...PUSH, 'full', 'configFiles']),
  releaseBackpressure: ['dir'],
  restore: namesOf<RestoreOptions>()([
    ...RECOVERY,
    'dir',
    'database',
    'standby',
    'noRecover',
    'tablespaceMap',
    'walDir',
    'keepArchiving',
    'delta',
    'discardWal',
    'dryRun',
    'lockWait',
  ]),
  serve: namesOf<ServeOptions>()([
    ...ON_DEMAND,
    ...TARGETS,
    'timeline',
    'allowGap',
    'pgBin',
    'tablespaceMap',
    'walDir',
    'keepArchiving',
    'fill',
    'port',
    'onFilled',
    'onLog',
  ]),
  setup: namesOf<SetupOptions>()([
    ...PUSH,
    ...RETENTION_OPTIONS,
    ...POLICY,
    'exemptUser',
    'patroni',
    'cloneFrom',
    'toTime',
    'walDir',
    'unit',
    'stream',
    'output',
    'configuration',
  ]),
  status: namesOf<StatusOptions>()([...IN_SOURCE, 'dir', 'maxAge', 'maxWalAge', 'maxDrillAge', 'maxBacklog']),
  unpin: namesOf<PinOptions>()([...IN_SOURCE, 'backup']),
  verify: namesOf<VerifyOptions>()([...READING, 'backup', 'quick']),
  walFetch: namesOf<WalFetchOptions>()([...IN_SOURCE, 'name', 'path', 'dir', 'prefetch', 'plan']),
  walPush: namesOf<WalPushOptions>()([...JOB, ...OF_CLUSTER, 'path', 'compressLevel']),
  walStream: namesOf<WalStreamOptions>()([
    'signal',
    'onWarning',
    'ownsProcess',
    ...KEYS,
    'dir',
    'repos',
    'source',
    'dbname',
    'compressLevel',
    'interval',
    'synchronous',
    'retire',
    'onChange',
  ]),
} as const;

export const REPOSITORY_SETTING_NAMES = namesOf<RepositorySettings>()([...KEYS, 'repo', 'optional']);
