import { type ChildProcess, type ChildProcessWithoutNullStreams, type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

const START_TIMEOUT_MS = 180_000;
const POLL_INTERVAL_MS = 15;

export interface Outcome {
  /** The exit code; null when a signal ended the process. */
  status: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

/**
 * Starts a server and waits until `isReady`. The kernel sends it SIGQUIT when this process ends, however it ends, and
 * both PostgreSQL and MinIO exit on that. Its own process group keeps Ctrl-C from pulling it from under its clients.
 */
export async function startServer(
  command: string[],
  options: SpawnOptions & { logFile: string; isReady: (pid: number) => Promise<boolean> },
): Promise<ChildProcess> {
  const log = openSync(options.logFile, 'a');
  const server = spawn('setpriv', ['--pdeathsig', 'QUIT', ...command], {
    ...options,
    detached: true,
    stdio: ['ignore', log, log],
  });
  closeSync(log);
  await once(server, 'spawn');

  const deadlineMs = Date.now() + START_TIMEOUT_MS;
  while (isRunning(server) && Date.now() < deadlineMs) {
    if (await options.isReady(Number(server.pid))) return server;
    await sleep(POLL_INTERVAL_MS);
  }
  await stopProcess(server, 'SIGQUIT');
  throw new Error(`${command[0]} did not start:\n${readFileSync(options.logFile, 'utf8').slice(-4000)}`);
}

export async function stopProcess(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (!isRunning(child)) return;
  const exited = once(child, 'exit');
  child.kill(signal);
  await exited;
}

/** Collects what a process prints until it ends. */
export function outcomeOf(child: ChildProcessWithoutNullStreams): Promise<Outcome> {
  const stdout: Buffer[] = [];
  const stderr: Buffer[] = [];
  child.stdout.on('data', (chunk) => stdout.push(Buffer.from(chunk)));
  child.stderr.on('data', (chunk) => stderr.push(Buffer.from(chunk)));
  return once(child, 'close').then(([status, signal]) => ({
    status,
    signal,
    stdout: Buffer.concat(stdout).toString(),
    stderr: Buffer.concat(stderr).toString(),
  }));
}

/** Like `outcomeOf`, for a process that needs no input and must exit 0. */
export async function successOf(child: ChildProcessWithoutNullStreams): Promise<Outcome> {
  child.stdin.end();
  const outcome = await outcomeOf(child);
  if (outcome.status === 0) return outcome;
  const ending = outcome.signal ?? `exit code ${outcome.status}`;
  throw Object.assign(
    new Error(`${child.spawnargs.join(' ')} ended with ${ending}:\n${outcome.stderr}${outcome.stdout}`),
    outcome,
  );
}

/** The first line of a command that stays, as JSON. Rejects with what it said if it ends before. */
export function announcementOf<Line>(child: ChildProcessWithoutNullStreams, outcome: Promise<Outcome>): Promise<Line> {
  return new Promise((resolve, reject) => {
    createInterface(child.stdout).once('line', (line) => line !== '{' && resolve(JSON.parse(line)));
    outcome.then(({ stderr }) => reject(new Error(`it ended before it was ready:\n${stderr}`)), reject);
  });
}

export async function freePort(): Promise<number> {
  const listener = createServer().listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), 'close');
  return port;
}

export function isListening(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

function isRunning(child: ChildProcess): boolean {
  return child.exitCode === null && child.signalCode === null;
}
