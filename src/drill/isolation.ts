import { readdir, readFile, readlink, rm } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import { decodePath, encodePath, isWithin } from '../io/path-bytes.js';
import { shellWord } from '../io/shell-word.js';
import type { Job } from '../pipeline/job.js';
import { formatSetting, parseSetting } from '../postgres/config-syntax.js';
import { blame } from './failure.js';
import { runProgram } from './programs.js';
import type { Stage } from './stage.js';
import { PORT } from './workspace.js';

export const CONFIG_NAME = 'drill.conf';
/** For what the control file does not tell, or the original may have raised since. A slot is a few hundred bytes. */
const AMPLE_SLOTS = 256;

/** Whatever is not named here has PostgreSQL's default: no archive, primary, standbys, preloads or outside files. */
const SETTINGS: Readonly<Record<string, string>> = {
  listen_addresses: '',
  port: String(PORT),
  unix_socket_permissions: '0700',
  cluster_name: 'direct-backup drill',
  archive_mode: 'off',
  // Subscriptions would otherwise connect to their publishers and consume the original's slots.
  max_logical_replication_workers: '0',
  // With it on, replay would stop wherever the original raised one of its limits.
  hot_standby: 'off',
  wal_level: 'logical',
  max_replication_slots: String(AMPLE_SLOTS),
  autovacuum: 'off',
  restart_after_crash: 'off',
  shared_buffers: '128MB',
  huge_pages: 'off',
  // Files in scratch, which go with it, rather than in /dev/shm.
  dynamic_shared_memory_type: 'mmap',
  fsync: 'off',
  lc_messages: 'C',
  log_line_prefix: '',
};

/** What recovery demands, by pg_controldata's names. */
const RECORDED: Readonly<Record<string, string>> = {
  max_connections: 'max_connections',
  max_worker_processes: 'max_worker_processes',
  max_wal_senders: 'max_wal_senders',
  max_prepared_xacts: 'max_prepared_transactions',
  max_locks_per_xact: 'max_locks_per_transaction',
  track_commit_timestamp: 'track_commit_timestamp',
};

/**
 * Gives the restored cluster a configuration of the drill's own. None of the original's is read, because no list of
 * the settings that could reach production would stay complete.
 */
export async function isolate(job: Job, stage: Stage): Promise<void> {
  const { workspace, version, tablespaceMap } = stage;
  const { dataDir } = workspace;
  const settings = {
    ...SETTINGS,
    ...(version >= 17 && { event_triggers: 'off' }),
    ...(version >= 18 && { max_active_replication_origins: String(AMPLE_SLOTS) }),
    ...(await recordedSettings(job, stage)),
    ...(await recoverySettings(stage)),
    data_directory: dataDir,
    unix_socket_directories: workspace.socketDir,
    hba_file: await workspace.write('pg_hba.conf', 'local all all trust\n'),
    ident_file: await workspace.write('pg_ident.conf', ''),
  };
  const lines = Object.entries(settings).map(([name, value]) => formatSetting(name, value));
  await workspace.write(CONFIG_NAME, encodePath(lines.join('')));
  for (const name of ['postgresql.auto.conf', 'standby.signal']) await rm(join(dataDir, name), { force: true });
  for (const dir of [dataDir, ...Object.values(tablespaceMap)]) await cutLinks(job, dir, workspace.root);
}

async function recordedSettings({ signal }: Job, { binDir, workspace }: Stage): Promise<Record<string, string>> {
  const { owner, dataDir } = workspace;
  const { ok, output } = await runProgram(join(binDir, 'pg_controldata'), ['-D', dataDir], { owner, signal });
  if (!ok) throw blame('pg_controldata failed', output);
  const settings: Record<string, string> = {};
  for (const [, label = '', value = ''] of output.matchAll(/^(\w+) setting: +(\w+)$/gm)) {
    const name = RECORDED[label];
    if (name) settings[name] = value;
  }
  const prepared = Math.max(AMPLE_SLOTS, Number(settings.max_prepared_transactions ?? 0));
  return { ...settings, max_prepared_transactions: String(prepared) };
}

/** The command and the target, as the restore wrote them. */
async function recoverySettings({ workspace, segments }: Stage): Promise<Record<string, string>> {
  const text = decodePath(await readFile(join(workspace.dataDir, 'postgresql.auto.conf')));
  const all = new Map(
    text
      .split('\n')
      .flatMap((line) => parseSetting(line) ?? [])
      .map(({ name, value }) => [name, value]),
  );
  const settings = Object.fromEntries(
    [...all].filter(([name, value]) => value !== '' && /^(restore_command$|recovery_target)/.test(name)),
  );
  if (segments === null || settings.restore_command === undefined) return settings;
  // The archive grows meanwhile, and a segment that nobody has looked at could create a tablespace at its original path.
  const list = await workspace.write('segments', segments.map((name) => ` ${name} `).join(''));
  const read = `known=$(cat ${shellWord(list).replaceAll('%', '%%')}) || exit 126`;
  const guard = `${read}; case %f in *.history) ;; *) case $known in *%f*) ;; *) exit 1;; esac;; esac`;
  return { ...settings, restore_command: `${guard}; ${settings.restore_command}` };
}

/** Removes the symbolic links through which the server could write outside `root`. */
async function cutLinks(job: Job, dir: string, root: string): Promise<void> {
  job.signal.throwIfAborted();
  for (const entry of await readdir(encodePath(dir), { withFileTypes: true, encoding: 'latin1' })) {
    const path = join(dir, decodePath(Buffer.from(entry.name, 'latin1')));
    if (entry.isDirectory()) await cutLinks(job, path, root);
    if (!entry.isSymbolicLink()) continue;
    const target = resolve(dir, decodePath(await readlink(encodePath(path), 'buffer')));
    if (isWithin(target, root)) continue;
    await rm(encodePath(path));
    job.warn(`the drill does without ${relative(root, path)}, a link to ${target}`);
  }
}
