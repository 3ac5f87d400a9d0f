import { type SpawnOptions, spawn } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';
import { type Cluster, startCluster, startClusterAt } from '../support/cluster.js';
import { successOf } from '../support/servers/processes.js';

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
export const PACKAGES = join(CHECKOUT, 'build/packages');

const ROWS = 'SELECT count(*), sum(hashtext(kept::text)) FROM kept';

/** The one package whose name ends so. */
export function packageFile(ending: string): string {
  const names = readdirSync(PACKAGES).filter((name) => name.endsWith(ending));
  expect(names).toHaveLength(1);
  return join(PACKAGES, names[0]);
}

export async function run([program, ...args]: string[], options: SpawnOptions = {}): Promise<string> {
  return (await successOf(spawn(program, args, options))).stdout;
}

/** With columns of many kinds, and bytes above 127, whose sign differs between the architectures. */
export async function stockedCluster(): Promise<Cluster> {
  const cluster = await startCluster({ initdbArgs: ['--data-checksums', '--wal-segsize=1'] });
  await cluster.sql(`
    CREATE TABLE kept AS SELECT n, -n::int8 * n AS square, n / 7.0::float8 AS part, decode(md5(n::text), 'hex') AS noise,
      repeat('row ', n % 9) AS words FROM generate_series(1, 20000) n`);
  await cluster.sql('CREATE INDEX ON kept (n)');
  return cluster;
}

export async function expectSameRows(dir: string, original: Cluster): Promise<void> {
  const restored = await startClusterAt(dir);
  expect(await restored.sql(ROWS)).toEqual(await original.sql(ROWS));
  await restored.stop();
}
