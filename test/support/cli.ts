import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { chownSync, mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { cleanUpLater } from './cleanup.js';
import { homeVariables } from './servers/environment.js';
import { type Outcome, outcomeOf, stopProcess } from './servers/processes.js';
import { SERVER_OWNER } from './servers/scratch.js';

export const CLI_PATH = fileURLToPath(new URL('../../dist/bundle/main.js', import.meta.url));
export const LAUNCHER_PATH = fileURLToPath(new URL('../../bin/direct-backup', import.meta.url));

interface CliOptions {
  /** Added to this process's environment; `undefined` removes a variable. */
  env?: NodeJS.ProcessEnv;
  /** Run as this user, such as `cluster.owner.uid`, to whom file permissions apply even when the tests run as root. */
  uid?: number;
  cwd?: string;
  /** Start Node on the bundle, without the launcher that users run. */
  withoutLauncher?: boolean;
  /** Give it a process group of its own. */
  detached?: boolean;
}

/** Runs the built command to its end. */
export function runCli(args: string[], options: CliOptions = {}): Promise<Outcome> {
  const child = spawnCli(args, options);
  child.stdin.end();
  return child.outcome;
}

/** Starts the built command, for tests that watch or signal it. */
export function spawnCli(
  args: string[],
  options: CliOptions = {},
): ChildProcessWithoutNullStreams & { outcome: Promise<Outcome> } {
  const { uid, cwd, detached } = options;
  const user = uid === undefined || uid === process.getuid?.() ? undefined : otherUser(uid);
  const env = { ...process.env, DIRECT_BACKUP_NODE: process.execPath, ...user?.env, ...options.env };
  const [program, ...lead] = options.withoutLauncher ? [process.execPath, CLI_PATH] : [LAUNCHER_PATH];
  const child = spawn(program, [...lead, ...args], { ...user, cwd, env, detached });
  cleanUpLater(() => stopProcess(child, 'SIGKILL'));
  return Object.assign(child, { outcome: outcomeOf(child) });
}

function otherUser(uid: number): { uid: number; gid: number; env: NodeJS.ProcessEnv } {
  const gid = uid === SERVER_OWNER.uid ? SERVER_OWNER.gid : uid;
  const home = join(dirname(String(process.env.XDG_STATE_HOME)), `user-${uid}`);
  mkdirSync(home, { recursive: true });
  chownSync(home, uid, gid);
  return { uid, gid, env: { HOME: home, ...homeVariables(home) } };
}
