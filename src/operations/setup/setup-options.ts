import type { RecoveryOptions } from '../../recovery/target.js';
import type { PolicyOptions } from '../backpressure/control/policy.js';
import type { PruneOptions } from '../prune/prune.js';
import type { PushIfRoleOptions } from '../push/options.js';
import type { RETENTION_OPTIONS } from './option-names.js';

type PushName = 'source' | 'checkpoint' | 'compressLevel' | 'changes' | 'maxPackAge' | 'ifRole' | 'standbyWait';
type TuningName = 'io' | 'readSize' | 'readers' | 'maxMemory';
type PacingName = 'pace' | 'finishWithin' | 'maxReadRate' | 'maxReadIops' | 'maxUploadRate' | 'timeout' | 'lockWait';

/** Each goes into the commands that take it, as the flag of the same name. */
export interface CarriedOptions
  extends PolicyOptions,
    Pick<PushIfRoleOptions, PushName | TuningName | PacingName>,
    Pick<PruneOptions, (typeof RETENTION_OPTIONS)[number]> {
  /** URLs, paths, or names from the configuration file. */
  readonly repos?: readonly string[] | undefined;
  readonly keyFile?: string | undefined;
  /** One with a password is refused. */
  readonly dbname?: string | undefined;
  readonly exemptUser?: readonly string[] | undefined;
}

/** The cluster that `setup` prepares for, and the jobs to schedule. */
export interface SetupOptions extends CarriedOptions {
  /** The cluster's data directory. Its server may be stopped. */
  readonly dir: string;
  /** Written nowhere: the steps say where it has to go. */
  readonly passphrase?: string | undefined;
  /** Patroni's YAML in place of the lines for postgresql.conf. */
  readonly patroni?: boolean | undefined;
  /** With `patroni`: the source from which a new cluster is cloned, and the moment. `source` names the clone. */
  readonly cloneFrom?: string | undefined;
  readonly toTime?: RecoveryOptions['toTime'];
  /** With `patroni`: where a new replica keeps its WAL. By default, where this node does. */
  readonly walDir?: string | undefined;
  /** The systemd service that runs PostgreSQL or Patroni. */
  readonly unit?: string | undefined;
  /** False leaves out the `wal-stream` service. */
  readonly stream?: boolean | undefined;
  /** Write the files into this directory too. */
  readonly output?: string | undefined;
  readonly configuration?: SetupConfiguration | undefined;
}

/** The configuration files that the commands will read. What they say gets no flag and no default. */
export interface SetupConfiguration {
  /** One file, or the system's and then a user's `direct-backup/config.toml`. */
  readonly paths: readonly string[];
  /** The URL of each `[repo.NAME]`. */
  readonly urls?: Readonly<Record<string, string>>;
  /** What a command finds in them. */
  readonly settingsOf?: (command: string) => ConfiguredSettings;
}

/** What a configuration file already says, for `setup` to build on. */
export interface ConfiguredSettings extends CarriedOptions {
  /** The names or URLs of the repositories that have `keep-*` rules of their own. */
  readonly reposWithRules?: readonly string[];
}
