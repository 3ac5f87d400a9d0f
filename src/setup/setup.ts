import { resolve } from 'node:path';
import { policyOf } from '../backpressure/policy.js';
import { BackupError, toBackupError } from '../errors.js';
import { checkCompressLevel } from '../pipeline/compress-level.js';
import { parseConninfo } from '../postgres/conninfo.js';
import { checkSourceName } from '../repository/source-identity.js';
import { cautions } from './cautions.js';
import { CommandLines, checkWritable } from './command-lines.js';
import { patroniFile, serverSettings, settingsFile } from './server-settings.js';
import type { SetupFile } from './setup-file.js';
import type { SetupOptions } from './setup-options.js';
import { surveySite } from './site.js';
import { installSteps, type SetupStep } from './steps.js';
import { unitFiles } from './units.js';
import { writeOutput } from './write-output.js';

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

/**
 * The server's settings and the systemd units that keep a cluster backed up, and the steps that install them.
 * It contacts neither the server nor a repository, and writes only into `output`.
 */
export async function setup(options: SetupOptions): Promise<SetupResult> {
  try {
    checkOptions(options);
    const { patroni = false } = options;
    const output = options.output === undefined ? null : checkWritable(resolve(options.output));
    const warnings: string[] = [];
    const site = await surveySite(options, (warning) => warnings.push(warning));
    const commands = new CommandLines(site, options);
    const settings = serverSettings(site, commands, patroni);
    const server = patroni ? patroniFile(site, settings, commands) : settingsFile(site, settings);
    const units = unitFiles(site, commands);
    const files = [server, ...units];
    const steps = installSteps({ site, commands, options, server, units, output });
    warnings.push(...cautions(site, commands, settings, options));
    if (output !== null) await writeOutput(output, files);
    return { dir: site.dir, unit: site.unit.name, output, files, steps, warnings };
  } catch (error) {
    throw toBackupError(error);
  }
}

// A mistake is better refused now than at night, or by every call of archive_command.
function checkOptions(options: SetupOptions): void {
  checkSourceName(options.source);
  checkCompressLevel(options.compressLevel);
  policyOf(options);
  if (options.dbname !== undefined && parseConninfo(options.dbname, {}).password !== undefined) {
    throw new BackupError('USAGE', '--dbname holds a password, and every user can read a unit', {
      hint: "put the password in the .pgpass of the cluster's owner",
    });
  }
}
