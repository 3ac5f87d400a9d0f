import { type ChildProcess, type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { appendFile, readFile, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { baseBackup } from './base-backup.js';
import { SUPERUSER } from './data-directory.js';
import { freePort, type Outcome, startServer, stopProcess, successOf } from './processes.js';
import { makeOwnedScratch, removeScratch, SERVER_OWNER } from './scratch.js';
import { hasClientPrograms, NEWEST_PACKAGED_POSTGRES, postgresProgram } from './tools.js';

export type Settings = Record<string, string | number | boolean>;

const SHUTDOWN_SIGNALS = { smart: 'SIGTERM', fast: 'SIGINT', immediate: 'SIGQUIT' } as const;

/** A PostgreSQL server on a private socket, with trust authentication. It ends when this process does. */
export class PostgresServer {
  readonly user = SUPERUSER;
  readonly owner = SERVER_OWNER;
  readonly conninfo: string;
  #commandLineSettings: Settings = {};
  #postmaster: ChildProcess | undefined;
  readonly #programs: ChildProcess[] = [];
  readonly #standbys: PostgresServer[] = [];

  private constructor(
    readonly dir: string,
    readonly version: number,
    readonly socketDir: string,
    readonly port: number,
  ) {
    this.conninfo = `host=${socketDir} port=${port} user=${this.user} dbname=postgres`;
  }

  /**
   * Starts a server on the data directory `dir`, with its socket and log in a new directory under `scratch`.
   * Settings go on the command line, leaving the cluster's files as they are, unless `saveSettings` is set.
   */
  static async start(
    dir: string,
    options: { scratch: string; version?: number; settings?: Settings; saveSettings?: boolean },
  ): Promise<PostgresServer> {
    const version = options.version ?? Number(await readFile(join(dir, 'PG_VERSION'), 'utf8'));
    const server = new PostgresServer(
      dir,
      version,
      await makeOwnedScratch('server', options.scratch),
      await freePort(),
    );
    const settings = {
      listen_addresses: '',
      port: server.port,
      unix_socket_directories: server.socketDir,
      ...options.settings,
    };
    if (options.saveSettings) await appendFile(join(dir, 'postgresql.conf'), formatSettings(settings));
    else server.#commandLineSettings = settings;
    await handToServerOwner(dir);
    await server.start();
    return server;
  }

  /** For talking to a server that something else runs. */
  static at({ dir, host, port }: { dir: string; host: string; port: number }): PostgresServer {
    return new PostgresServer(dir, Number(readFileSync(join(dir, 'PG_VERSION'), 'utf8')), host, port);
  }

  async start(): Promise<void> {
    const settings = Object.entries(this.#commandLineSettings).flatMap(([name, value]) => ['-c', `${name}=${value}`]);
    this.#postmaster = await startServer([postgresProgram(this.version, 'postgres'), '-D', this.dir, ...settings], {
      uid: this.owner.uid,
      gid: this.owner.gid,
      cwd: '/',
      logFile: this.#logFile,
      isReady: async (pid) => {
        const lines = (await readFile(join(this.dir, 'postmaster.pid'), 'utf8').catch(() => '')).split('\n');
        return Number(lines[0]) === pid && /^(ready|standby)/.test(lines[7] ?? '');
      },
    });
  }

  async stop(mode: keyof typeof SHUTDOWN_SIGNALS = 'fast'): Promise<void> {
    if (this.#postmaster) await stopProcess(this.#postmaster, SHUTDOWN_SIGNALS[mode]);
  }

  /** Ends the server, its programs and its standbys, and deletes its socket and log. The data directory stays. */
  async remove(): Promise<void> {
    await Promise.all(this.#programs.map((program) => stopProcess(program, 'SIGKILL')));
    await Promise.all(this.#standbys.map((standby) => standby.remove()));
    await this.stop('immediate');
    await removeScratch(this.socketDir);
  }

  /** Runs `text` in a session of its own and returns the rows of its last statement. */
  async sql(text: string, params?: unknown[]): Promise<pg.QueryResultRow[]> {
    const session = await this.connect();
    try {
      return [await session.query(text, params)].flat().at(-1)?.rows ?? [];
    } finally {
      await session.end();
    }
  }

  /** A session that stays open, for transactions and locks. */
  async connect(database = 'postgres'): Promise<pg.Client> {
    const session = new pg.Client({ host: this.socketDir, port: this.port, user: this.user, database, ssl: false });
    // A shutdown ends idle sessions with an error event; a query that it breaks still rejects.
    session.on('error', () => {});
    await session.connect();
    return session;
  }

  /** Runs one of PostgreSQL's programs against this server, as its owner; rejects unless it exits 0. */
  run(program: string, args: string[] = []): Promise<Outcome> {
    return successOf(this.spawn(program, args));
  }

  /** Runs pg_verifybackup on `dir`. An older version's checks the manifest, and every file but pg_control and the WAL. */
  verifyBackup(dir: string): Promise<Outcome> {
    if (hasClientPrograms(this.version)) return this.run('pg_verifybackup', [dir]);
    const args = ['--no-parse-wal', '--ignore=global/pg_control', dir];
    return successOf(this.spawn('pg_verifybackup', args, NEWEST_PACKAGED_POSTGRES));
  }

  spawn(program: string, args: string[] = [], version = this.version): ChildProcessWithoutNullStreams {
    const env = {
      ...process.env,
      PGHOST: this.socketDir,
      PGPORT: String(this.port),
      PGUSER: this.user,
      PGDATABASE: 'postgres',
      HOME: this.socketDir,
    };
    const child = spawn(postgresProgram(version, program), args, {
      uid: this.owner.uid,
      gid: this.owner.gid,
      cwd: '/',
      env,
    });
    this.#programs.push(child);
    return child;
  }

  /** A new empty directory that the server can write to, for a tablespace or an archive. */
  ownedDir(): Promise<string> {
    return makeOwnedScratch('owned', dirname(this.socketDir));
  }

  /** A hot standby that streams from this server, without a replication slot. */
  async standby(options: { settings?: Settings } = {}): Promise<PostgresServer> {
    const dir = await this.ownedDir();
    await baseBackup(this, dir);
    const standby = await PostgresServer.start(dir, {
      scratch: dirname(this.socketDir),
      saveSettings: true,
      ...options,
    });
    this.#standbys.push(standby);
    return standby;
  }

  log(): string {
    return readFileSync(this.#logFile, 'utf8');
  }

  get #logFile(): string {
    return join(this.socketDir, 'server.log');
  }
}

function formatSettings(settings: Settings): string {
  return Object.entries(settings)
    .map(([name, value]) => `${name} = '${String(value).replace(/['\\]/g, '$&$&')}'\n`)
    .join('');
}

/** A directory that root made, tablespaces included. Any other keeps its owners, so that wrong ones are noticed. */
async function handToServerOwner(dir: string): Promise<void> {
  if ((await stat(dir)).uid !== 0) return;
  await successOf(spawn('chown', ['-R', '-L', `${SERVER_OWNER.uid}:${SERVER_OWNER.gid}`, dir]));
}
