import { spawn } from 'node:child_process';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CLI_PATH, checkoutPath } from '../../../scripts/checkout.js';
import { initDataDirectory, SUPERUSER } from '../../../test/support/servers/data-directory.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { successOf } from '../../../test/support/servers/processes.js';
import { makeOwnedScratch, SERVER_OWNER } from '../../../test/support/servers/scratch.js';
import { postgresProgram } from '../../../test/support/servers/tools.js';
import { DATASET_POSTGRES_VERSION } from '../../datasets/dataset.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { type BackpressureFigures, presentBackpressure } from './report.js';
import { type Job, type Pair, SERVER_SETTINGS } from './scenario.js';

const GUEST_SCRIPT = fileURLToPath(new URL('guest.js', import.meta.url));

/** Whether `backpressure` keeps a server up whose archive is too slow, on the lab guest's kernel. */
export const backpressure: Suite<BackpressureFigures> = { measure, present: presentBackpressure };

async function measure({ scratch, loads }: SuiteOptions): Promise<BackpressureFigures> {
  const common = {
    clusterDir: await makeCluster(scratch),
    programDir: dirname(postgresProgram(DATASET_POSTGRES_VERSION, 'postgres')),
    cliPath: CLI_PATH,
    owner: SERVER_OWNER.name,
    superuser: SUPERUSER,
  };
  const pairs: Pair[] = [];
  for (const load of loads) pairs.push(await runInGuest({ ...common, load }));
  return { pairs };
}

/** On the host, where it takes a second instead of a minute. Loading it leaves pg_wal full of recycled segments. */
async function makeCluster(scratch: string): Promise<string> {
  const dir = await makeOwnedScratch('cluster', scratch);
  await initDataDirectory(dir, { version: DATASET_POSTGRES_VERSION, initdbArgs: ['--wal-segsize=1'] });
  const server = await PostgresServer.start(dir, { scratch, settings: SERVER_SETTINGS });
  try {
    await server.run('pgbench', ['--initialize', '--quiet']);
    await server.sql('VACUUM FREEZE');
    await server.stop();
  } finally {
    await server.remove();
  }
  return dir;
}

async function runInGuest(job: Job): Promise<Pair> {
  const command = [process.execPath, GUEST_SCRIPT, JSON.stringify(job)];
  const guest = spawn(checkoutPath('test/lab/vm'), ['--systemd', '--spares', '1', '--', ...command]);
  const stop = (): boolean => guest.kill();
  process.once('exit', stop);
  guest.stderr.pipe(process.stderr);
  const { stdout } = await successOf(guest).finally(() => process.off('exit', stop));
  return JSON.parse(stdout);
}
