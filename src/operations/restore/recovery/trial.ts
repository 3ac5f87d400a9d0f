import { execFile } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../../../common/errors.js';
import type { Job } from '../../../job/job.js';
import { accountHome, runAs } from '../../../linux/accounts.js';
import { isStoreSetting } from '../../../storage/variables.js';
import type { RestorePlan } from '../prepare.js';
import type { Attributes } from '../worker/file-writer.js';
import { passphrasesOf } from './restore-command.js';

const TRIAL_PATH = 'pg_wal/direct-backup.trial';
const TRIAL_TIMEOUT_MS = 60_000;
const NOT_IN_ARCHIVE = 1;
/** No archive has it, so every repository is asked. */
const ABSENT_NAME = 'FFFFFFFE.history';

interface Trial {
  readonly command: string;
  readonly dir: string;
  /** Null to run it as this user. */
  readonly owner: Attributes['owner'];
  /** An archived file to fetch, or `ABSENT_NAME`. */
  readonly name: string;
  /** The one that the server is to be given. */
  readonly passphrase: string | undefined;
  readonly signal: AbortSignal;
}

/**
 * Tries the restore_command, and warns if it fails. The restore is whole either way, and a server whose command fails
 * stops rather than goes on without its WAL.
 */
export async function tryRestoreCommand(
  job: Job,
  { recovery, repositories, destination: { dir } }: RestorePlan,
  owner: Attributes['owner'],
): Promise<void> {
  const command = recovery?.report.restoreCommand;
  if (!command) return;
  const name = recovery.server?.trialName ?? ABSENT_NAME;
  const { forRecovery, opened, failover } = repositories;
  const trial = { command, dir, owner, passphrase: passphrasesOf(forRecovery)[0], signal: job.signal };
  const lost = opened
    .filter((one, number) => forRecovery.includes(one) && !failover.isLive(number))
    .map(({ repository }) => repository.storage.url);
  for (const url of lost) {
    job.warn(
      `the restore_command names ${url} too, and the server will stop rather than finish recovery while that fails; ` +
        `to do without what only it has, take its --repo out of ${dir}/postgresql.auto.conf`,
    );
  }
  let failure = await runCommand({ ...trial, name });
  if (name !== ABSENT_NAME && forRecovery.length > 1 && lost.length === 0)
    failure ??= await runCommand({ ...trial, name: ABSENT_NAME });
  if (failure === null || job.signal.aborted) return;
  job.warn(
    `a trial of the restore_command FAILED for the directory's owner, so the server will stop until that is mended: ${failure}`,
  );
}

/** Runs the command as the server will. Returns why it failed, or null. */
async function runCommand({ command, dir, owner, name, passphrase, signal }: Trial): Promise<string | null> {
  const replacements: Record<string, string> = { '%f': name, '%p': TRIAL_PATH, '%%': '%' };
  const line = command.replace(/%[fp%]/g, (mark) => replacements[mark] ?? mark);
  // Our own settings must not help it along: the server will not have them.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(
      ([variable]) => !/^(DIRECT_BACKUP|XDG)_/.test(variable) && !isStoreSetting(variable),
    ),
  );
  if (passphrase !== undefined) env.DIRECT_BACKUP_PASSPHRASE = passphrase;
  if (owner) env.HOME = accountHome(owner.uid) ?? '/';
  const { program, args, ids } = runAs(owner, '/bin/sh', ['-c', line]);
  try {
    return await new Promise((resolve) => {
      execFile(program, args, { cwd: dir, env, ...ids, signal, timeout: TRIAL_TIMEOUT_MS }, (error, _, stderr) => {
        if (error?.code === NOT_IN_ARCHIVE && name === ABSENT_NAME) return resolve(null);
        const why = error?.code === NOT_IN_ARCHIVE ? `it does not find ${name}` : stderr.trim().replaceAll('\n', '; ');
        resolve(error && (why || error.message));
      }).stdin?.end();
    });
  } catch (error) {
    // The owner may not even be able to enter the directory.
    return messageOf(error);
  } finally {
    await rm(join(dir, TRIAL_PATH), { force: true });
  }
}
