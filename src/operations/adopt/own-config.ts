// direct-backup's own configuration and key file, which the original's archive_command relies on.
import { dirname, join, resolve } from 'node:path';
import { BackupError } from '../../common/errors.js';
import { encodePath, isWithin } from '../../common/paths.js';
import { shellWord } from '../../common/text.js';
import { accountHome, ownHome } from '../../linux/accounts.js';
import { leftOutOf, variablesIn } from '../../postgres/config/debian-cluster.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { SAVED_SETTINGS_DIRECTORY, UNIT_DIRECTORY } from '../../postgres/file-classes.js';
import { runningDataDirectories } from '../../postgres/running-servers.js';
import { opensStore } from '../../storage/variables.js';
import { FILE_BITS, type OriginalNotes } from '../restore/cluster/original.js';
import { type HostFile, hasSameTime, isEditedSince, keptNameOf, presentText, statusOf } from './host-files.js';
import { keyFilesIn, planKeyFile } from './key-file.js';
import type { AdoptContext } from './server-config.js';

const SYSTEM_CONFIG = '/etc/direct-backup/config.toml';
const USER_CONFIG = '.config/direct-backup/config.toml';
const NAMES_CONFIG = /--config\b|DIRECT_BACKUP_CONFIG\s*=/;
const NAMES_REPO = /--repo\b|DIRECT_BACKUP_REPO\s*=/;
const PATH = /(?<=^|[\s=])\/[^\s'"%;?&]+(?=\s|$)/g;

/** How the server will archive. */
export interface Archiver {
  readonly command: string;
  /** Debian's file of the server's variables. The text is empty if there is none. */
  readonly environment: { readonly path: string; readonly text: string };
}

export interface OwnConfigPlan {
  readonly files: readonly HostFile[];
  /** All that wal-push will still lack, each with what to do. */
  readonly missing: readonly string[];
}

/** `keyFile` is the key that the user has here. A restore leaves no notes if the backup saved nothing of its host. */
export async function planOwnConfig(
  context: Omit<AdoptContext, 'notes'> & { readonly notes: OriginalNotes | null },
  archiver: Archiver,
  keyFile: string | undefined,
): Promise<OwnConfigPlan> {
  const { dir, notes, host, warn } = context;
  const savedAt = (path: string): string => join(dir, SAVED_SETTINGS_DIRECTORY, path);
  const paths = Object.keys(notes?.modes ?? {})
    .filter((path) => isWithin(path, SAVED_SETTINGS_DIRECTORY) && statusOf(join(dir, path))?.isFile())
    .map((path) => resolve(path.slice(SAVED_SETTINGS_DIRECTORY.length)));
  const isOurs = /\bwal-push\b/.test(archiver.command);
  const given = `${archiver.command}\n${archiver.environment.text.replace(/^\s*#.*/gm, '')}`;
  const files: HostFile[] = [];
  const missing = new Map<string, string>();
  const serverKeys = isOurs ? keyFilesIn(host, given, dir) : [];
  const otherKeys: string[] = [];
  let refusal: BackupError | undefined;

  for (const path of paths.filter((each) => !isWithin(each, UNIT_DIRECTORY))) {
    const text = await host.readOwned(savedAt(path));
    const isRead = isOurs && (NAMES_CONFIG.test(given) ? given.includes(path) : usualPaths(context).includes(path));
    const isLacked = isRead && !statusOf(path);
    // Once it is settled, a file that the server can do without may have been deleted on purpose.
    const isDue =
      notes?.ownConfig === 'saved' ||
      (isLacked && (NAMES_CONFIG.test(given) || !(NAMES_REPO.test(given) || usualPaths(context).some(statusOf))));
    const plan = notes && isDue ? await planConfigFile({ ...context, notes }, path, text) : null;
    if (plan && 'why' in plan) {
      const left = `${path} is not put back, since ${plan.why}; the original's is ${savedAt(path)}`;
      // Without it the server would archive elsewhere, or under another name.
      if (isLacked && plan.isDenied) refusal ??= cannotPutBack(path, savedAt(path), host.isRoot);
      if (isLacked) missing.set(path, `${left}. Copy it there, or run setup again`);
      else warn(left);
    } else if (plan) files.push(plan);
    const present = plan && !('why' in plan) ? null : presentText(path)?.replace(/^\s*#.*/gm, '');
    (isRead ? serverKeys : otherKeys).push(...keyFilesIn(host, present ?? (plan ? text : ''), dirname(path)));
  }

  const keys = new Set([...serverKeys, ...otherKeys]);
  for (const path of keys) {
    const plan = await planKeyFile(host, path, { given: keyFile, isOnlyKey: keys.size === 1 });
    if (typeof plan !== 'string') files.push(...(plan ? [plan] : []));
    else if (serverKeys.includes(path)) missing.set(path, plan);
    else warn(plan);
  }
  for (const { 0: path, index } of isOurs ? archiver.command.matchAll(PATH) : []) {
    if (statusOf(path) || keys.has(path) || missing.has(path) || files.some((file) => isWithin(file.path, path)))
      continue;
    const lack = `archive_command names ${path}, which this host lacks; put it there, or run setup again`;
    // Any other may be a log that the command makes, or a file that it only looks for.
    const [before, after] = [archiver.command.slice(0, index), archiver.command.slice(index + path.length)];
    if (/(--config|--repo|DIRECT_BACKUP_(CONFIG|REPO|NODE))[= ]+$/.test(before) || /^\s+wal-push\b/.test(after))
      missing.set(path, lack);
    else warn(lack);
  }
  if (paths.some((path) => isWithin(path, UNIT_DIRECTORY) && !statusOf(path))) {
    warn(
      `this host lacks the original's timers; \`direct-backup setup ${shellWord(dir)} --install\` makes them. ` +
        `Give it the flags in ${savedAt(UNIT_DIRECTORY)}, above all the rules of retention`,
    );
  }
  const all = [...missing.values(), ...(isOurs ? missingSecrets(archiver) : [])];
  if (!refusal) return { files, missing: all };
  for (const lack of all) warn(lack);
  throw refusal;
}

function missingSecrets({ environment: { path, text } }: Archiver): string[] {
  const opensRepository = (name: string): boolean => name === 'DIRECT_BACKUP_PASSPHRASE' || opensStore(name);
  const names = leftOutOf(text).filter((name) => opensRepository(name) && !variablesIn(text).has(name));
  if (names.length === 0) return [];
  return [`${path} lacks ${names.join(', ')}; set each there, or delete its comment if the server does without`];
}

function usualPaths({ host }: Pick<AdoptContext, 'host'>): string[] {
  return [SYSTEM_CONFIG, join(accountHome(host.owner.uid) ?? '/', USER_CONFIG)];
}

/** The file to write, or why it is not written. Null if it is there. */
async function planConfigFile(
  context: AdoptContext,
  path: string,
  text: string,
): Promise<HostFile | { readonly why: string; readonly isDenied?: true } | null> {
  const { dir, notes, host } = context;
  if (presentText(path) === text || hasSameTime(path, join(dir, SAVED_SETTINGS_DIRECTORY, path))) return null;
  if (statusOf(path) && isEditedSince(path, notes.startedAt)) return { why: 'it was edited after the backup' };
  const neighbour = usualPaths(context).includes(path) && (await archivingNeighbour(dir));
  if (neighbour) return { why: `that would change how ${neighbour} archives` };

  const home = ownHome() ?? '/';
  const isOurs = path === SYSTEM_CONFIG || (path === join(home, USER_CONFIG) && statusOf(home)?.uid === 0n);
  const isRoots = isOurs && (await host.takesRoot(path));
  const mode = (notes.modes[join(SAVED_SETTINGS_DIRECTORY, path)] ?? 0o600) & FILE_BITS;
  const file = {
    path,
    content: encodePath(text),
    mode: isRoots ? mode | 0o40 : mode,
    keptAs: keptNameOf(path),
    chown: isRoots ? { uid: 0, gid: host.owner.gid } : undefined,
  };
  if (await host.canWrite(file)) return file;
  return { why: `${host.isRoot ? "the cluster's owner" : 'this user'} may not write there`, isDenied: true };
}

export function cannotPutBack(path: string, saved: string, isRoot: boolean): BackupError {
  const byHand = `let the cluster's owner write in ${dirname(path)}, or copy ${saved} there`;
  return new BackupError('PERMISSION_DENIED', `cannot put back ${path}, which the original ran with`, {
    hint: !isRoot && path === SYSTEM_CONFIG ? `run adopt as root; or ${byHand}` : byHand,
  });
}

async function archivingNeighbour(dir: string): Promise<string | null> {
  for (const other of new Set(runningDataDirectories())) {
    const command = other === dir ? '' : (await settingsOnDisk(other).catch(() => null))?.get('archive_command');
    if (command?.includes('wal-push') && !command.includes('--config')) return other;
  }
  return null;
}
