import { resolve } from 'node:path';
import { checkCompressLevel } from '../../codec/zstd.js';
import { toBackupError, usageError } from '../../common/errors.js';
import { parseConninfo } from '../../postgres/client/conninfo.js';
import { checkSourceName } from '../../repository/format/source-identity.js';
import { temporaryCredentialsHint } from '../../storage/variables.js';
import { policyOf } from '../backpressure/control/policy.js';
import { cautions } from './cautions.js';
import { type InstalledCluster, inspectCluster } from './cluster.js';
import { CommandLines, checkWritable } from './files/command-lines.js';
import { patroniFile, type ServerSetting, serverSettings, settingsFile } from './files/server-settings.js';
import type { SetupFile } from './files/setup-file.js';
import { unitFiles } from './files/units.js';
import { givenNames } from './given.js';
import { writeOutput } from './replace-file.js';
import type { SetupOptions } from './setup-options.js';
import { installSteps, type SetupStep } from './steps.js';

/** The files and the steps that `setup` worked out for a cluster. */
export interface SetupResult {
  readonly dir: string;
  /** The systemd service that runs the server. */
  readonly unit: string;
  /** Where the files were written, if anywhere. */
  readonly output: string | null;
  readonly files: readonly SetupFile[];
  readonly steps: readonly SetupStep[];
  readonly warnings: readonly string[];
}

export async function setup(options: SetupOptions): Promise<SetupResult> {
  try {
    const output = options.output === undefined ? null : checkWritable(resolve(options.output));
    const warnings: string[] = [];
    const { cluster, commands, settings, server, given } = await planSetup(options, (warning) =>
      warnings.push(warning),
    );
    const units = unitFiles(cluster, commands, { given, backpressure: true, stream: options.stream ?? true });
    const files = [server, ...units];
    const steps = installSteps({ cluster, commands, options, server, units, output });
    const temporary = temporaryCredentialsHint(commands.urlsOf());
    if (temporary)
      warnings.push(`the credentials in this shell are temporary, so do not give them to the server: ${temporary}`);
    warnings.push(...cautions(cluster, commands, settings, options));
    if (output !== null) await writeOutput(output, files);
    return { dir: cluster.dir, unit: cluster.unit.name, output, files, steps, warnings };
  } catch (error) {
    throw toBackupError(error);
  }
}

/** What is printed and what is installed both start from this. */
export interface SetupPlan {
  readonly cluster: InstalledCluster;
  readonly commands: CommandLines;
  readonly settings: readonly ServerSetting[];
  /** Those settings, for postgresql.conf or for Patroni. */
  readonly server: SetupFile;
  readonly given: readonly string[];
}

export async function planSetup(options: SetupOptions, warn: (warning: string) => void): Promise<SetupPlan> {
  checkOptions(options);
  const { patroni = false } = options;
  const cluster = await inspectCluster(options, warn);
  const commands = new CommandLines(cluster, options);
  const settings = serverSettings(cluster, commands);
  const server = patroni ? patroniFile(cluster, settings, commands) : settingsFile(cluster, settings);
  return { cluster, commands, settings, server, given: givenNames(options, commands) };
}

// A mistake is better refused now than at night, or by every call of archive_command.
function checkOptions(options: SetupOptions): void {
  checkSourceName(options.source);
  checkCompressLevel(options.compressLevel);
  policyOf(options);
  if (options.dbname !== undefined && parseConninfo(options.dbname, {}).password !== undefined) {
    throw usageError(
      '--dbname holds a password, and every user can read a unit',
      "put the password in the .pgpass of the cluster's owner",
    );
  }
}
