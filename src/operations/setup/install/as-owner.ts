import { execFile } from 'node:child_process';
import { BackupError, type ErrorCode } from '../../../common/errors.js';
import { runAs } from '../../../linux/accounts.js';
import { failure, type Installation, ownerName } from './installation.js';
import { oneLine } from './systemctl.js';

const SYSTEMD_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

interface Failed {
  readonly error?: { readonly code: ErrorCode; readonly message: string; readonly hint: string };
}

/**
 * Runs one of our commands as a unit would: as the cluster's owner, and with none of root's environment. So what works
 * here works at night, and nothing that it makes belongs to root. Returns its --json document.
 */
export async function runAsOwner<Result>(installation: Installation, words: readonly string[]): Promise<Result> {
  const { cluster, variables, signal } = installation;
  const { uid, gid, home } = cluster.owner;
  const user = ownerName(installation);
  const [path = '', ...rest] = words;
  const { program, args, ids } = runAs({ uid, gid }, path, [...rest, '--json']);
  const env = { PATH: SYSTEMD_PATH, USER: user, LOGNAME: user, ...(home && { HOME: home }), ...variables };
  const { stdout, why } = await new Promise<{ stdout: string; why: string }>((done) => {
    execFile(program, args, { ...ids, cwd: '/', env, signal, maxBuffer: Infinity }, (error, stdout, stderr) =>
      done({ stdout, why: stderr || String(error?.signal ?? error?.code) }),
    );
  });
  signal.throwIfAborted();
  if (!stdout.endsWith('}\n')) {
    throw failure(
      `${user} cannot run direct-backup: ${oneLine(why)}`,
      'install Node.js and direct-backup where every user can read them, such as /usr/local',
    );
  }
  const result: Result & Failed = JSON.parse(stdout);
  if (!result.error) return result;
  const { code, message, hint } = result.error;
  throw new BackupError(code, `as ${user}: ${message}`, { hint });
}
