// A small pgbench cluster that archives to the distant store, and the service beside it.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { checkoutPath } from '../../../scripts/checkout.js';
import { ensureMinio } from '../../../scripts/install.js';
import { initDataDirectory } from '../../../test/support/servers/data-directory.js';
import { PostgresServer, type Settings } from '../../../test/support/servers/postgres-server.js';
import { outcomeOf, stopProcess } from '../../../test/support/servers/processes.js';
import { makeOwnedScratch, removeScratch, SERVER_OWNER } from '../../../test/support/servers/scratch.js';
import { DATASET_POSTGRES_VERSION } from '../../datasets/dataset.js';
import { STORES, type Store, seenFromAfar } from '../../support/stores.js';
import { directBackupCommand } from '../push/contenders.js';
import { archiverEnvironment } from '../wal-push/trial.js';

/** A remote store takes nothing from the database's disk. */
const MEMORY_DIR = '/dev/shm';
const POLL_INTERVAL_MS = 20;

export const SYNCHRONOUS: Settings = { synchronous_standby_names: '"direct-backup"' };

export interface Site {
  readonly workDir: string;
  readonly memoryDir: string;
  readonly near: Store;
  readonly far: Store;
  /** A stopped cluster, which has no backup yet. */
  readonly dir: string;
  start(dir: string, settings?: Settings): Promise<PostgresServer>;
  /** Runs a command to its end, without the distance. */
  run(args: string[]): Promise<void>;
  /** Resolves once it streams. */
  startService(dir: string, args?: string[]): Promise<ChildProcessWithoutNullStreams>;
}

export async function atSite<Result>(
  scratch: string,
  pgbenchScale: number,
  work: (site: Site) => Promise<Result>,
): Promise<Result> {
  ensureMinio();
  const workDir = await makeOwnedScratch('work', scratch);
  const dir = await makeOwnedScratch('data', workDir);
  await initDataDirectory(dir, { version: DATASET_POSTGRES_VERSION });
  const loader = await PostgresServer.start(dir, { scratch: workDir });
  await loader.run('pgbench', ['--initialize', `--scale=${pgbenchScale}`]);
  await loader.stop();
  const memoryDir = await makeOwnedScratch('direct-backup-stream', MEMORY_DIR);
  const near = await STORES.s3(memoryDir);
  const far = await seenFromAfar(near);
  const env = archiverEnvironment({ store: far, workDir });
  const variables = ['PATH', 'AWS_CA_BUNDLE', 'HOME'].map((name) => `${name}='${env[name]}'`).join(' ');
  const archiving = {
    archive_mode: 'on',
    archive_command: `${variables} ${checkoutPath('bin/direct-backup')} wal-push --repo '${far.url}' %p`,
  };
  const launch = (store: Store, args: string[]): ChildProcessWithoutNullStreams => {
    const command = directBackupCommand({ store, workDir }, args);
    const { uid, gid } = SERVER_OWNER;
    const options = { uid, gid, cwd: '/', env: { ...process.env, ...command.env } };
    return spawn('setpriv', ['--pdeathsig', 'KILL', command.program, ...command.args], options);
  };
  const site: Site = {
    workDir,
    memoryDir,
    near,
    far,
    dir,
    start: (at, settings) => PostgresServer.start(at, { scratch: workDir, settings: { ...archiving, ...settings } }),
    async run(args) {
      const { status, stderr } = await outcomeOf(launch(near, args));
      if (status !== 0) throw new Error(`${args[0]} failed: ${stderr}`);
    },
    async startService(at, args = []) {
      const service = launch(far, ['wal-stream', at, ...args]);
      let log = '';
      service.stderr.on('data', (chunk) => {
        log += chunk;
      });
      while (!log.includes('streaming timeline')) {
        if (service.exitCode !== null) throw new Error(`wal-stream failed: ${log}`);
        await sleep(POLL_INTERVAL_MS);
      }
      return service;
    },
  };
  try {
    await site.run(['init']);
    return await work(site);
  } finally {
    await far.close();
    await near.close();
    await removeScratch(memoryDir);
  }
}

export function killBoth(server: PostgresServer, service: ChildProcessWithoutNullStreams): Promise<unknown> {
  return Promise.all([stopProcess(service, 'SIGKILL'), server.stop('immediate')]);
}
