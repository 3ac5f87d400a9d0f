import { expect, vi } from 'vitest';
import { list } from '../../../src/index.js';
import { spawnCli } from '../../support/cli.js';
import type { Cluster } from '../../support/cluster.js';

export const WAIT = { timeout: 30_000, interval: 20 };

/** Runs wal-stream as the cluster's owner. */
export function startService(cluster: Cluster, repos: string | string[], ...args: string[]) {
  const named = [repos].flat().flatMap((repo) => ['--repo', repo]);
  const child = spawnCli(['wal-stream', cluster.dir, ...named, ...args], { uid: cluster.owner.uid });
  let log = '';
  child.stderr.on('data', (chunk) => {
    log += chunk;
  });
  return {
    child,
    log: () => log,
    says: (pattern: RegExp) => vi.waitFor(() => expect(log).toMatch(pattern), WAIT),
    end(signal: NodeJS.Signals = 'SIGTERM') {
      child.kill(signal);
      return child.outcome;
    },
  };
}

/** From now on, commits wait for the service. */
export async function waitForService(cluster: Cluster) {
  await cluster.sql(`ALTER SYSTEM SET synchronous_standby_names = '"direct-backup"'`);
  await cluster.sql('SELECT pg_reload_conf()');
  const states = () => cluster.sql('SELECT sync_state FROM pg_stat_replication');
  await vi.waitFor(async () => expect(await states()).toContainEqual({ sync_state: 'sync' }), WAIT);
}

/** Commits a note, and waits until `list` says that a restore would reach it. */
export async function streamedNote(cluster: Cluster, repo: string, text: string, more = {}) {
  const [{ at }] = await cluster.sql('INSERT INTO notes (note) VALUES ($1) RETURNING clock_timestamp() AS at', [text]);
  await vi.waitFor(async () => {
    const { recoverable } = await list({ repo, ...more });
    const ends = recoverable.map(({ to }) => Date.parse(to));
    expect(Math.max(...ends)).toBeGreaterThanOrEqual(at.getTime());
  }, WAIT);
}

/** Commits numbered notes of changing sizes on several connections, until the server goes away or `stop` is called. */
export function keepCommitting(cluster: Cluster, prefix: string, clients = 3) {
  const acknowledged: { note: string; atMs: number }[] = [];
  let isStopped = false;
  const work = async (_: unknown, number: number) => {
    const client = await cluster.connect();
    client.on('error', () => {});
    // A commit whose wait for the standby is cut short says so in a warning.
    client.on('notice', () => {
      isStopped = true;
    });
    try {
      for (let count = 0; !isStopped; count++) {
        const note = `${prefix} ${number} ${count}`;
        const padding = "pg_logical_emit_message(true, 'padding', repeat('x', $2))";
        await client.query(`INSERT INTO notes (note) SELECT $1 FROM ${padding}`, [note, (count * 7919) % 20_000]);
        if (!isStopped) acknowledged.push({ note, atMs: performance.now() });
        await new Promise((resolve) => setTimeout(resolve, 5));
      }
    } finally {
      await client.end();
    }
  };
  const ended = Promise.allSettled(Array.from({ length: clients }, work));
  return {
    acknowledged,
    reach: (count: number) => vi.waitFor(() => expect(acknowledged.length).toBeGreaterThanOrEqual(count), WAIT),
    stop() {
      isStopped = true;
      return ended;
    },
  };
}
