// What `adopt` gives a copy of the original's from outside the data directory.
import { dirname, join } from 'node:path';
import { decodePath } from '../../common/paths.js';
import { debianClusterOf, ENVIRONMENT_FILE } from '../../postgres/config/debian-cluster.js';
import { SAVED_CONFIG_DIRECTORY } from '../../postgres/config/discovery.js';
import { clusterModes } from '../../postgres/data-directory.js';
import { ORIGINAL_FILE, SAVED_SETTINGS_DIRECTORY } from '../../postgres/file-classes.js';
import { encodeNotes, type OriginalNotes, readNotes, sourceNameIn } from '../restore/cluster/original.js';
import { type HostFile, HostFiles, presentText } from './host-files.js';
import { cannotPutBack, planOwnConfig } from './own-config.js';
import { planServerConfig } from './server-config.js';
import { type RunningSettings, readUnsealed, type UnsealedSettings } from './settings.js';

export interface PutBack {
  /** As they are once it is carried out. */
  readonly unsealed: UnsealedSettings;
  readonly files: readonly HostFile[];
  /** What wal-push will lack even then. */
  readonly missing: readonly string[];
  /** The data directory that was backed up, if that is known. */
  readonly formerDir: string | undefined;
  readonly changesServer: boolean;
  readonly sourceName: string | null;
  /** A second run finishes what an interrupted one began. */
  carryOut(): void;
}

interface Context {
  readonly dir: string;
  readonly isRunning: boolean;
  readonly running: RunningSettings | null;
  readonly keyFile: string | undefined;
  readonly warn: (warning: string) => void;
}

/** Changes nothing. */
export async function planPutBack({ dir, isRunning, running, keyFile, warn }: Context): Promise<PutBack> {
  const now = await readUnsealed(dir, running);
  const notes = await readNotes(dir);
  const host = new HostFiles(dir);
  const verdict = notes
    ? await planServerConfig({ dir, notes, host, warn }, { inUse: now.configFile, isRunning })
    : 'settled';
  const server = typeof verdict === 'string' ? null : verdict;
  for (const { path } of server?.files ?? []) {
    if (await host.canWrite({ path })) continue;
    throw cannotPutBack(path, join(dir, SAVED_CONFIG_DIRECTORY, server?.formerPath(path) ?? path), host.isRoot);
  }
  const unsealed = server ? await readUnsealed(dir, running, server) : now;
  const command = unsealed.all.get('archive_command') ?? '';
  const path = join(dirname(unsealed.configFile), ENVIRONMENT_FILE);
  const coming = server?.files.find((file) => file.path === path);
  const text = coming ? decodePath(coming.content) : (debianClusterOf(unsealed.configFile) && presentText(path)) || '';
  const own = await planOwnConfig({ dir, notes, host, warn }, { command, environment: { path, text } }, keyFile);
  const files = [...own.files, ...(server?.files ?? [])];
  // A copy may have been given an archive of its own.
  const sourceName = notes && (sourceNameIn(command) ?? notes.sourceName);

  const note = (changes: Partial<OriginalNotes>): void => {
    if (!notes) return;
    const content = encodeNotes({ ...notes, ...changes });
    host.write({ path: join(dir, ORIGINAL_FILE), content, mode: clusterModes(dir).file, keptAs: null });
  };
  const modeOf = (path: string): number =>
    notes?.modes[join(SAVED_CONFIG_DIRECTORY, server?.formerPath(path) ?? path)] ??
    notes?.modes[join(SAVED_SETTINGS_DIRECTORY, path)] ??
    0o755;
  return {
    unsealed,
    files,
    missing: own.missing,
    formerDir: notes?.dir,
    changesServer: Boolean(server?.files.length),
    sourceName,
    carryOut() {
      // Half of it would pass for a configuration that somebody has set up.
      if (server) note({ serverConfig: 'being put back' });
      for (const path of server?.directories ?? []) host.makeDirectory(path, modeOf);
      for (const file of files) {
        host.makeDirectory(dirname(file.path), (path) => modeOf(path) | (file.chown ? 0o50 : 0), file.chown);
        host.write(file);
      }
      for (const { path, target } of server?.links ?? []) host.link(path, target);
      note({
        ...(verdict !== 'waiting' && { serverConfig: 'settled' }),
        ownConfig: 'settled',
        isSuccessor: true,
        sourceName,
      });
    },
  };
}

/** The postgresql.conf that `adopt` would put back for a cluster that was just restored. Null if there is none to. */
export async function lackedServerConfig(dir: string): Promise<string | null> {
  const notes = await readNotes(dir);
  if (!notes?.configFile) return null;
  const inUse = (await readUnsealed(dir, null)).configFile;
  const context = { dir, notes, host: new HostFiles(dir), warn: () => {} };
  const plan = await planServerConfig(context, { inUse, isRunning: false });
  return typeof plan === 'string' ? null : plan.configFile;
}
