// What a cluster will run with once its seal is gone, and what its server runs with now.
import { execFile } from 'node:child_process';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { toBackupError } from '../../common/errors.js';
import { realPath } from '../../common/live-files.js';
import type { Job } from '../../job/job.js';
import { runAs } from '../../linux/accounts.js';
import { connect } from '../../postgres/client/connect.js';
import { wrongServer } from '../../postgres/client/server-checks.js';
import { discoverConfig } from '../../postgres/config/discovery.js';
import { AUTO_FILE, findHolds, SEALED_NAMES, withoutHolds } from '../../postgres/config/seal.js';
import { type ConfigFile, effectiveSettings, readConfigTree } from '../../postgres/config/tree.js';
import type { Postmaster } from '../../postgres/postmaster-pid.js';
import { unlessHidden } from '../../postgres/running-servers.js';
import { HostFiles } from './host-files.js';

const NAMES = [...SEALED_NAMES, 'config_file', 'data_directory', 'port'];
const PSQL_TIMEOUT_MS = 10_000;
const SETTINGS_SQL = `SELECT name, setting, source FROM pg_catalog.pg_settings
  WHERE name IN (${NAMES.map((name) => `'${name}'`).join(', ')})`;

/** By name, without those that the role may not see. */
export type RunningSettings = ReadonlyMap<string, { readonly value: string; readonly isFromCommandLine: boolean }>;

export interface UnsealedSettings {
  /** The postgresql.conf that the server reads, which Debian keeps outside the data directory. */
  readonly configFile: string;
  /** What that sets, and what it and postgresql.auto.conf set together. */
  readonly main: ReadonlyMap<string, string>;
  readonly all: ReadonlyMap<string, string>;
}

/** Null, with a warning, if the server cannot be asked. Adopting does not depend on it. */
export async function askServer(
  job: Job,
  server: { readonly dir: string; readonly postmaster: Postmaster; readonly dbname: string | undefined },
): Promise<RunningSettings | null> {
  const { dir, postmaster } = server;
  try {
    const rows = await connect({ ...server, signal: job.signal, warn: () => {} }).then(
      (session) => session.query(SETTINGS_SQL).finally(() => session.close()),
      async (error: unknown) =>
        (server.dbname === undefined && (await askAsOwner(job, dir, postmaster))) || Promise.reject(error),
    );
    const settings = new Map(
      rows.map(({ name, setting, source }) => [
        String(name),
        { value: String(setting), isFromCommandLine: source === 'command line' },
      ]),
    );
    const dataDirectory = settings.get('data_directory')?.value ?? postmaster.dataDirectory;
    if (dataDirectory !== postmaster.dataDirectory || Number(settings.get('port')?.value) !== postmaster.port)
      throw wrongServer(dir, 'its port or its data directory differs from that in postmaster.pid');
    return settings;
  } catch (error) {
    job.signal.throwIfAborted();
    job.warn(`could not ask the server what it runs with: ${toBackupError(error, job.signal).message}`);
    return null;
  }
}

/** Peer authentication, which is Debian's default, admits the cluster's owner but not root. Null if this fails too. */
async function askAsOwner(
  { signal }: Job,
  dir: string,
  { pid, host, port }: Postmaster,
): Promise<Record<string, unknown>[] | null> {
  const { isRoot, owner } = new HostFiles(dir);
  if (!isRoot || !host?.startsWith('/')) return null;
  const server = unlessHidden(() => realPath(`/proc/${pid}/exe`));
  const env = { PATH: `${server ? `${dirname(server)}:` : ''}/usr/bin:/bin`, PGHOST: host, PGPORT: `${port}` };
  const sql = `SELECT pg_catalog.json_agg(s) FROM (${SETTINGS_SQL}) s`;
  const { program, args, ids } = runAs(owner, '/usr/bin/env', ['psql', '-XAtw', '-d', 'postgres', '-c', sql]);
  return promisify(execFile)(program, args, { ...ids, cwd: '/', env, signal, timeout: PSQL_TIMEOUT_MS })
    .then(({ stdout }) => JSON.parse(stdout))
    .catch(() => null);
}

/** `coming` is a postgresql.conf that is yet to be written. */
export async function readUnsealed(
  dir: string,
  running: RunningSettings | null,
  coming?: { readonly configFile: string; readonly main: ConfigFile },
): Promise<UnsealedSettings> {
  const query = running && (async () => [...running].map(([name, { value }]) => ({ name, setting: value })));
  const { locations } = await discoverConfig({ dir, query, warn: () => {} });
  const configFile = coming?.configFile ?? locations.configFile ?? join(dir, 'postgresql.conf');
  const main = coming?.main ?? (await readConfigTree(configFile, 'settings'));
  const auto = await readConfigTree(join(dir, AUTO_FILE), 'settings');
  const lines = auto?.lines ?? [];
  const unsealed = auto && { ...auto, lines: withoutHolds(lines, findHolds(lines.map(({ text }) => text).join(''))) };
  return { configFile, main: effectiveSettings([main]), all: effectiveSettings([main, unsealed]) };
}
