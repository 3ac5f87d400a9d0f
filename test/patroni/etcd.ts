import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { cleanUpLater } from '../support/cleanup.js';
import { runtimeProgram } from '../support/servers/patroni-tools.js';
import { freePort, startServer, stopProcess, successOf } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';

export type Etcd = Awaited<ReturnType<typeof startEtcd>>;

export async function startEtcd() {
  const dir = await tempDir();
  const host = `127.0.0.1:${await freePort()}`;
  const [clients, peers] = [`http://${host}`, `http://127.0.0.1:${await freePort()}`];
  const options = [
    `--data-dir=${join(dir, 'data')}`,
    '--unsafe-no-fsync',
    `--listen-client-urls=${clients}`,
    `--advertise-client-urls=${clients}`,
    `--listen-peer-urls=${peers}`,
    `--initial-advertise-peer-urls=${peers}`,
    `--initial-cluster=default=${peers}`,
  ];
  const server = await startServer([runtimeProgram('etcd'), ...options], {
    logFile: join(dir, 'log'),
    isReady: () => answers(`${clients}/health`),
  });
  cleanUpLater(() => stopProcess(server, 'SIGKILL'));
  const etcdctl = (...args: string[]) =>
    successOf(spawn(runtimeProgram('etcdctl'), [`--endpoints=${clients}`, '--command-timeout=60s', ...args]));
  return {
    host,
    /** What happens to a dead node's keys after `ttl`, which is long here so that a busy machine causes no failover. */
    async expire(scope: string, node: string) {
      const { stdout } = await etcdctl('get', `/service/${scope}/members/${node}`, '--write-out=fields');
      await etcdctl('lease', 'revoke', BigInt(/"Lease" : (\d+)/.exec(stdout)[1]).toString(16));
    },
  };
}

export function answers(url: string): Promise<boolean> {
  return fetch(url).then(
    async (reply) => (await reply.text()) !== null && reply.ok,
    () => false,
  );
}
