import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { Transform } from 'node:stream';
import { expect } from 'vitest';
import { shellWord } from '../../src/cli/output/escape.js';
import { cleanUpLater } from '../support/cleanup.js';
import { LAUNCHER_PATH, runCli } from '../support/cli.js';
import { type Outcome, outcomeOf, stopProcess } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';

/** A plain directory with a text file and `randomMiB` of data that does not compress. */
export async function sampleDirectory(randomMiB = 1): Promise<string> {
  const dir = await tempDir();
  await mkdir(join(dir, 'nested'));
  await writeFile(join(dir, 'notes.txt'), 'hello\n');
  await writeFile(join(dir, 'nested', 'random.bin'), randomBytes(randomMiB * 2 ** 20));
  return dir;
}

export async function newPath(name: string): Promise<string> {
  return join(await tempDir(), name);
}

/** The document of a run that must succeed. */
export async function runJson(args: string[], options: Parameters<typeof runCli>[1] = {}) {
  const { status, stdout, stderr } = await runCli([...args, '--json'], options);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** The command as one line of shell. */
export function cliLine(args: string[]): string {
  return ['env', `DIRECT_BACKUP_NODE=${process.execPath}`, LAUNCHER_PATH, ...args].map(shellWord).join(' ');
}

export function runProgram(program: string, args: string[], env: NodeJS.ProcessEnv = {}): Promise<Outcome> {
  const child = spawn(program, args, { env: { ...process.env, ...env } });
  cleanUpLater(() => stopProcess(child, 'SIGKILL'));
  return outcomeOf(child);
}

/**
 * Runs the command with a 1 MiB tmpfs on `mountPoint`, which only it can see. Whatever it leaves on that disk is
 * copied to the returned `leftovers`.
 */
export async function runOnSmallDisk(mountPoint: string, args: string[]): Promise<Outcome & { leftovers: string }> {
  const leftovers = await tempDir();
  const script = `mount -t tmpfs -o size=1m,mode=755 tmpfs "$1" || exit 99
    ${cliLine(args)}; status=$?
    cp -R "$1/." "$2" && exit $status`;
  const namespaces = process.getuid?.() === 0 ? ['--mount'] : ['--mount', '--map-root-user'];
  return {
    ...(await runProgram('unshare', [...namespaces, 'sh', '-c', script, 'sh', mountPoint, leftovers])),
    leftovers,
  };
}

/** The same bucket through a link that stops after `bytes`, until `resume`, so that a job is surely half done. */
export async function stallingLink(bucket: { url: string; endpoint: string }, bytes: number) {
  const stalled = new AbortController();
  const sockets: Socket[] = [];
  const waiting: (() => void)[] = [];
  let bytesLeft = bytes;
  const gate = (): Transform =>
    new Transform({
      transform(chunk, _, done) {
        bytesLeft -= chunk.length;
        if (bytesLeft >= 0) return done(null, chunk);
        waiting.push(() => done(null, chunk));
        stalled.abort();
      },
    });
  const server = createServer((client) => {
    const store = connect(Number(new URL(bucket.endpoint).port), '127.0.0.1');
    client
      .on('error', () => store.destroy())
      .pipe(gate())
      .pipe(store);
    store
      .on('error', () => client.destroy())
      .pipe(gate())
      .pipe(client);
    sockets.push(client, store);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  cleanUpLater(async () => {
    for (const socket of sockets) socket.destroy();
    await once(server.close(), 'close');
  });

  const url = new URL(bucket.url);
  url.searchParams.set('endpoint', `http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  const resume = (): void => {
    bytesLeft = Number.POSITIVE_INFINITY;
    for (const proceed of waiting.splice(0)) proceed();
  };
  return { url: url.href, stalled: once(stalled.signal, 'abort'), resume };
}
