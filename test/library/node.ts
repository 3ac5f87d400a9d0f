import { spawn } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { cleanUpLater } from '../support/cleanup.js';
import { stopProcess, successOf } from '../support/servers/processes.js';

/** Runs a program of the checkout in a process of its own, which must exit 0 by itself, and returns what it printed. */
export async function runNode(args: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
  const cwd = fileURLToPath(new URL('../..', import.meta.url));
  const child = spawn(process.execPath, args, { cwd, env: { ...process.env, ...env } });
  cleanUpLater(() => stopProcess(child, 'SIGKILL'));
  return (await successOf(child)).stdout;
}
