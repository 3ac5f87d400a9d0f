import { spawn } from 'node:child_process';
import { successOf } from '../../../test/support/servers/processes.js';
import { SERVER_OWNER } from '../../../test/support/servers/scratch.js';
import type { Arena, Contender } from './contenders.js';

/**
 * Takes a backup as the cluster's owner, and returns its wall time in seconds. Nothing samples it, since that would be
 * load too. It has its own session, as under cron: with autogroups, the kernel shares the CPU out between sessions.
 */
export async function timePush(contender: Contender, arena: Arena): Promise<number> {
  const { program, args, env } = contender.push(arena);
  const { uid, gid } = SERVER_OWNER;
  const options = { uid, gid, cwd: '/', env: { ...process.env, ...env }, detached: true };
  const startMs = performance.now();
  const child = spawn('setpriv', ['--pdeathsig', 'TERM', program, ...args], options);
  // Ctrl-C does not reach that session, and a repository cannot be removed while it is being written to.
  const kill = (): void => void process.kill(-Number(child.pid), 'SIGKILL');
  process.prependOnceListener('exit', kill);
  child.once('exit', () => process.off('exit', kill));
  await successOf(child);
  return (performance.now() - startMs) / 1000;
}
