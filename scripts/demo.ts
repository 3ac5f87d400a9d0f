import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { initDataDirectory } from '../test/support/servers/data-directory.js';
import { PostgresServer } from '../test/support/servers/postgres-server.js';
import { makeOwnedScratch } from '../test/support/servers/scratch.js';
import { defaultVersion } from '../test/support/servers/tools.js';
import { CLI_PATH } from './checkout.js';
import { ensurePostgres } from './install.js';
import { enterScratch, runScript } from './run-script.js';

const PGBENCH_SCALE = 10;

await runScript(async () => {
  ensurePostgres();
  const version = defaultVersion();
  const scratch = await enterScratch('direct-backup-demo');
  const dir = await makeOwnedScratch('cluster', scratch);
  const repo = join(scratch, 'repository');
  const restoredDir = join(scratch, 'restored');

  console.log(`Starting a throwaway PostgreSQL ${version} in ${dir} and filling it`);
  await initDataDirectory(dir, { version });
  const original = await PostgresServer.start(dir, { scratch });
  await original.run('pgbench', ['--initialize', `--scale=${PGBENCH_SCALE}`]);
  process.env.PGUSER = original.user;

  await show(['push', dir, '--repo', repo]);
  await show(['list', '--repo', repo]);
  await show(['verify', '--repo', repo]);
  await show(['restore', restoredDir, '--repo', repo]);

  console.log('\nStarting PostgreSQL on the restored directory');
  const restored = await PostgresServer.start(restoredDir, { scratch });
  const [before, after] = await Promise.all([countRows(original), countRows(restored)]);
  await Promise.all([original.remove(), restored.remove()]);
  console.log(`The original has ${before} rows and the restored copy has ${after}.`);
  if (before !== after) throw new Error('The restored copy differs from the original');
  console.log('Everything the demo made is now deleted. To back up your own cluster: npm start -- push DIR');
});

async function show(args: string[]): Promise<void> {
  console.log(`\n$ direct-backup ${args.join(' ')}`);
  const [status] = await once(spawn(process.execPath, [CLI_PATH, ...args], { stdio: 'inherit' }), 'exit');
  if (status !== 0) throw new Error(`direct-backup ${args[0]} failed`);
}

async function countRows(server: PostgresServer): Promise<string> {
  const [row] = await server.sql('SELECT count(*) FROM pgbench_accounts');
  return Number(row?.count).toLocaleString('en');
}
