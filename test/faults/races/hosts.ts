import { fork } from 'node:child_process';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { restore } from '../../../src/index.js';
import { newPath } from '../../operations/push/scenario.js';
import { cleanUpLater } from '../../support/cleanup.js';
import { startCluster } from '../../support/cluster.js';
import { homeVariables } from '../../support/servers/environment.js';
import { stopProcess } from '../../support/servers/processes.js';
import { tempDir } from '../../support/temp.js';
import { KIB, noise } from '../../support/trees.js';

export const HOUR_MS = 3600_000;
const STILL = noise(64 * KIB, 'still');

export type Host = Awaited<ReturnType<typeof startHost>>;

/** What makes a directory a stopped cluster, and so one source on every host, without the thousand files of its tables. */
export async function bareCluster(): Promise<string> {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  await cluster.stop();
  const dir = await newPath();
  cpSync(cluster.dir, dir, { recursive: true, filter: (path) => !/\/(base\/|global\/\d)/.test(path) });
  writeFileSync(join(dir, 'still'), STILL);
  return dir;
}

/** It has its own name, clock, remembered state and copy of `cluster`. `contents` learns what each backup holds. */
export async function startHost(name: string, cluster: string, contents: Map<string, Buffer>) {
  const dir = await newPath();
  cpSync(cluster, dir, { recursive: true });
  const env = { ...process.env, ...homeVariables(await tempDir()) };
  const child = fork(new URL('host-program.mjs', import.meta.url), [name], { env, execArgv: [] });
  cleanUpLater(() => stopProcess(child, 'SIGKILL'));
  const waiting = new Map();
  child.on('message', (reply) => waiting.get(reply.id)(reply));
  let pushes = 0;

  const host = {
    skewMs: 0,
    async run(job: string, options: object) {
      const id = waiting.size;
      const replied = new Promise((resolve) => waiting.set(id, resolve));
      child.send({ id, job, options: { readers: 1, pace: 'off', ...options }, skew: host.skewMs });
      const { result, error } = await replied;
      if (error) throw new Error(`${job} on ${name}, whose clock is ${host.skewMs / HOUR_MS} h off: ${error}`);
      return result;
    },
    async push(repo: string) {
      const moving = noise(64 * KIB, `${name} ${pushes++}`);
      writeFileSync(join(dir, 'moving'), moving);
      const result = await host.run('push', { dir, repos: [repo] });
      contents.set(result.id, moving);
      return result;
    },
  };
  return host;
}

export async function expectRestores(repo: string, backup: string, moving: Buffer) {
  const { dir } = await restore({ dir: await newPath(), repo, backup, readers: 1 });
  expect(readFileSync(join(dir, 'moving')).equals(moving), backup).toBe(true);
  expect(readFileSync(join(dir, 'still')).equals(STILL), backup).toBe(true);
  rmSync(dir, { recursive: true });
}
