// What a cluster will run with once its seal is gone, and what its server runs with now.
import { join } from 'node:path';
import { toBackupError } from '../errors.js';
import type { Job } from '../pipeline/job.js';
import { discoverConfig } from '../postgres/config-discovery.js';
import { type ConfigReader, effectiveSettings, readConfigTree } from '../postgres/config-tree.js';
import { connect } from '../postgres/connect.js';
import type { Postmaster } from '../postgres/postmaster-pid.js';
import { AUTO_FILE, findHolds, SEALED_NAMES, withoutHolds } from '../postgres/seal.js';
import { wrongServer } from '../postgres/server-checks.js';

const NAMES = [...SEALED_NAMES, 'config_file', 'data_directory', 'port'];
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
    const session = await connect({ ...server, signal: job.signal, warn: () => {} });
    const rows = await session.query(SETTINGS_SQL).finally(() => session.close());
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

export async function readUnsealed(dir: string, running: RunningSettings | null): Promise<UnsealedSettings> {
  const reader: ConfigReader = { locate: async (path) => path, onUnreadable: () => {} };
  const query = running && (async () => [...running].map(([name, { value }]) => ({ name, setting: value })));
  const { locations } = await discoverConfig({ dir, query, warn: () => {} });
  const configFile = locations.configFile ?? join(dir, 'postgresql.conf');
  const main = await readConfigTree(configFile, 'settings', reader);
  const auto = await readConfigTree(join(dir, AUTO_FILE), 'settings', reader);
  const lines = auto?.lines ?? [];
  const unsealed = auto && { ...auto, lines: withoutHolds(lines, findHolds(lines.map(({ text }) => text).join(''))) };
  return { configFile, main: effectiveSettings([main]), all: effectiveSettings([main, unsealed]) };
}
