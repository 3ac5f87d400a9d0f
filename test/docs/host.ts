import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { appendFile, readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { expect, inject } from 'vitest';
import { cleanUpLater } from '../support/cleanup.js';
import { LAUNCHER_PATH } from '../support/cli.js';
import { DEFAULT_VERSION } from '../support/cluster.js';
import { copyDataDirectory, SUPERUSER } from '../support/servers/data-directory.js';
import { homeVariables } from '../support/servers/environment.js';
import { outcomeOf } from '../support/servers/processes.js';
import { makeOwnedScratch, SERVER_OWNER } from '../support/servers/scratch.js';
import { postgresProgram } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';

export type Host = Awaited<ReturnType<typeof newHost>>;

const VERSION = DEFAULT_VERSION;

/**
 * The shell of PostgreSQL's user on a host whose /pg is a scratch directory. Servers listen only on a socket in
 * `sockets`, and take their port from the environment, so that a restored cluster gets its new host's.
 */
export async function newHost(sockets: string, port: number) {
  const root = await makeOwnedScratch('pg', await tempDir());
  const programs = [LAUNCHER_PATH, postgresProgram(VERSION, 'pg_ctl'), process.execPath].map(dirname);
  const env = {
    ...process.env,
    ...homeVariables(join(root, 'home')),
    HOME: root,
    PATH: [...programs, process.env.PATH].join(':'),
    PGHOST: sockets,
    PGPORT: String(port),
    PGUSER: SUPERUSER,
  };

  function begin(command: string, status = 0) {
    const child = spawn('sh', ['-c', command], { uid: SERVER_OWNER.uid, gid: SERVER_OWNER.gid, cwd: root, env });
    child.stdin.end();
    const ended = outcomeOf(child).then((outcome) => {
      expect(outcome.status, `${command}\n${outcome.stdout}${outcome.stderr}`).toBe(status);
      return outcome.stdout;
    });
    return { child, ended };
  }

  const shell = (command: string, status = 0) => begin(command, status).ended;

  /** Leaves a command running once it has said `words`, and returns how to interrupt it. */
  async function inAnotherShell(command: string, words: string) {
    const { child, ended } = begin(command);
    const interrupt = () => {
      child.kill('SIGINT');
      return ended;
    };
    cleanUpLater(interrupt);
    const said = new Promise((resolve) => {
      for (const stream of [child.stdout, child.stderr])
        stream.on('data', (text) => String(text).includes(words) && resolve(text));
    });
    await Promise.race([said, ended]);
    return interrupt;
  }

  async function crash() {
    for (const name of await readdir(root)) {
      if (existsSync(join(root, name, 'postmaster.pid'))) await shell(`pg_ctl stop -D ${name} -m immediate`);
    }
  }

  cleanUpLater(crash);
  return {
    root,
    port,
    shell,
    inAnotherShell,
    crash,
    sql: async (text: string) => (await shell(`psql -qAtc "${text}"`)).trim(),
    /** Starts a new cluster in /pg/data. */
    async startCluster(settings: string[] = []) {
      const dir = join(root, 'data');
      await shell(`mkdir -m 700 ${dir}`);
      await copyDataDirectory(
        dir,
        { version: VERSION, templates: false, initdbArgs: ['--wal-segsize=1'] },
        inject('scratch'),
      );
      const quick = ['fsync = off', 'autovacuum = off', 'shared_buffers = 16MB', 'wal_retrieve_retry_interval = 100ms'];
      const lines = ["listen_addresses = ''", `unix_socket_directories = '${sockets}'`, ...quick, ...settings];
      await appendFile(join(dir, 'postgresql.conf'), `${lines.join('\n')}\n`);
      await shell(`pg_ctl start -D ${dir} -l server.log`);
    },
  };
}

/** Replaces the examples in `text` in one pass, so that no replacement is replaced again. */
export function substitute(text: string, replacements: Record<string, string>): string {
  return text.replace(new RegExp(Object.keys(replacements).map(escaped).join('|'), 'g'), (key) => replacements[key]);
}

function escaped(text: string): string {
  return text.replace(/[^\w ]/g, '\\$&');
}
