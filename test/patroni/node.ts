import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { expect, onTestFailed, vi } from 'vitest';
import { stringify } from 'yaml';
import { cleanUpLater } from '../support/cleanup.js';
import { LAUNCHER_PATH } from '../support/cli.js';
import { homeVariables } from '../support/servers/environment.js';
import { patroniDirectory, runtimeProgram } from '../support/servers/patroni-tools.js';
import { freePort, outcomeOf, startServer, stopProcess } from '../support/servers/processes.js';
import { makeOwnedScratch, SERVER_OWNER } from '../support/servers/scratch.js';
import { postgresProgram } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';
import { answers, type Etcd } from './etcd.js';

export const PATIENCE = { timeout: 240_000, interval: 250 };
const LOG_TAIL = 3000;
const ROUTINE =
  /^.*(no action\. I am|Lock owner|establishing a new|in progress|starting up|ing connections|^ {2}[A-Zmwt]).*\n/gm;

export type Node = Awaited<ReturnType<typeof newNode>>;

export interface NodeOptions {
  etcd: Etcd;
  patroni: string;
  postgres: number;
  scope: string;
  name: string;
  /** As on Debian, PostgreSQL's configuration is outside the data directory. */
  configApart?: boolean;
  /** So are its WAL and its log, in `wal` and `logs`. */
  disksApart?: boolean;
}

/** A host with Patroni on it, and the shell of its user. `root` stands for the docs' /pg. */
export async function newNode(options: NodeOptions) {
  const { etcd, patroni, postgres, scope, name } = options;
  const root = await makeOwnedScratch(name, await tempDir());
  const [dir, configDir, logFile] = ['data', 'patroni', 'patroni.log'].map((entry) => join(root, entry));
  const [port, apiPort] = [await freePort(), await freePort()];
  const bin = dirname(postgresProgram(postgres, 'postgres'));
  const programs = join(patroniDirectory(patroni), 'bin');
  const asOwner = { uid: SERVER_OWNER.uid, gid: SERVER_OWNER.gid, cwd: root };
  const serviceEnv = {
    ...process.env,
    ...homeVariables(join(root, 'home')),
    HOME: root,
    PATH: [bin, '/usr/bin', '/bin'].join(':'),
    PYTHONPATH: patroniDirectory(patroni),
  };
  const shellEnv = {
    ...serviceEnv,
    PATH: [dirname(LAUNCHER_PATH), programs, bin, dirname(process.execPath), serviceEnv.PATH].join(':'),
    PATRONICTL_CONFIG_FILE: configDir,
    PGHOST: root,
    PGPORT: String(port),
    PGUSER: 'postgres',
  };
  let service: ChildProcess | undefined;

  async function attempt(command: string, input = '') {
    const child = spawn('sh', ['-c', command], { ...asOwner, env: shellEnv });
    child.stdin.on('error', () => {}).end(input);
    return outcomeOf(child);
  }

  async function shell(command: string, { status = 0, input = '' } = {}) {
    const outcome = await attempt(command, input);
    expect(outcome.status, `${name}: ${command}\n${outcome.stdout}${outcome.stderr}`).toBe(status);
    return outcome.stdout;
  }

  const sql = async (input: string) => (await shell('psql -XqAt -v ON_ERROR_STOP=1', { input })).trim();
  const logs = () =>
    [logFile, join(root, 'logs/server.log')].filter(existsSync).map((file) => readFileSync(file, 'utf8'));

  async function stopServers() {
    for (const entry of await readdir(root)) {
      if (existsSync(join(root, entry, 'postmaster.pid'))) await attempt(`pg_ctl stop -D ${entry} -m immediate`);
    }
  }

  async function kill() {
    if (service && service.exitCode === null && service.signalCode === null) {
      process.kill(-service.pid, 'SIGKILL');
      await once(service, 'exit');
    }
    await stopServers();
  }

  await shell(`mkdir ${configDir}`);
  if (options.configApart) await shell('mkdir etc && touch etc/postgresql.conf etc/pg_ident.conf');
  await writeFile(join(configDir, 'base.yml'), baseConfiguration(options, { root, bin, port, apiPort }));
  cleanUpLater(kill);
  // The files are gone by the time that a failure is reported.
  let tails: string[] = [];
  cleanUpLater(async () => {
    tails = logs().map((log) => log.replace(ROUTINE, '').slice(-LOG_TAIL));
  });
  onTestFailed(() => console.error([`==> ${scope}/${name} <==`, ...tails].join('\n')));

  return {
    ...options,
    root,
    dir,
    shell,
    attempt,
    sql,
    log: () => logs().join(''),
    /** Gives Patroni, untouched, the YAML that a `setup --output units` has written. */
    install: () => shell(`cp units/*-patroni.yml ${configDir}/direct-backup.yml`),
    async unit(ending: string) {
      const found = (await readdir(join(root, 'units'))).find((file) => file.endsWith(ending));
      return readFile(join(root, 'units', found), 'utf8');
    },
    async start() {
      // Patroni takes its server along only on SIGTERM, and may then wait for ever for an etcd that is gone.
      const guard = ['setpriv', '--pdeathsig', 'TERM', 'timeout', '--foreground', '--kill-after=2m', '1h'];
      const command = [...guard, runtimeProgram('python'), '-m', 'patroni', configDir];
      service = await startServer(command, { ...asOwner, env: serviceEnv, logFile, isReady: async () => true });
    },
    async stop() {
      if (service) await stopProcess(service, 'SIGTERM');
    },
    hasExited: () => service.exitCode !== null,
    async crash() {
      await kill();
      await etcd.expire(scope, name);
    },
    async becomes(role: 'primary' | 'replica') {
      await vi.waitFor(async () => {
        expect(await answers(`http://127.0.0.1:${apiPort}/${role}`), `${name} is ${role}`).toBe(true);
        const state = role === 'primary' ? 'NOT pg_is_in_recovery()' : "status = 'streaming' FROM pg_stat_wal_receiver";
        expect(await sql(`SELECT ${state}`)).toBe('t');
      }, PATIENCE);
    },
  };
}

function baseConfiguration(
  { etcd, scope, name, configApart, disksApart }: NodeOptions,
  { root, bin, port, apiPort }: { root: string; bin: string; port: number; apiPort: number },
): string {
  const at = (number: number) => ({ listen: `127.0.0.1:${number}`, connect_address: `127.0.0.1:${number}` });
  const quick = { fsync: 'off', autovacuum: 'off', shared_buffers: '16MB', wal_retrieve_retry_interval: '1s' };
  const logs = { logging_collector: 'on', log_directory: join(root, 'logs'), log_filename: 'server.log' };
  const configuration = {
    scope,
    name,
    watchdog: { mode: 'off' },
    etcd3: { host: etcd.host },
    restapi: at(apiPort),
    bootstrap: {
      initdb: [
        'data-checksums',
        'no-sync',
        { 'wal-segsize': '1' },
        ...(disksApart ? [{ waldir: join(root, 'wal') }] : []),
      ],
      dcs: { ttl: 120, loop_wait: 1, retry_timeout: 50, postgresql: { use_pg_rewind: true } },
    },
    postgresql: {
      ...at(port),
      data_dir: join(root, 'data'),
      ...(configApart && { config_dir: join(root, 'etc') }),
      bin_dir: bin,
      pgpass: join(root, 'pgpass'),
      pg_hba: ['local all,replication all trust', 'host all,replication all 127.0.0.1/32 md5'],
      authentication: {
        superuser: { username: 'postgres', password: 'super' },
        replication: { username: 'replicator', password: 'replicate' },
      },
      parameters: { unix_socket_directories: root, ...quick, ...(disksApart && logs) },
    },
  };
  return stringify(configuration, { version: '1.1' });
}
