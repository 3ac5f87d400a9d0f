// The key file, which no backup holds. `adopt` copies the one that it is given to where the original had its own.
import { open } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { BackupError, fileError } from '../../common/errors.js';
import { linkStatus, linkTarget } from '../../common/live-files.js';
import { accountHome } from '../../linux/accounts.js';
import { unlessHidden } from '../../postgres/running-servers.js';
import { NO_KEY } from '../../repository/input.js';
import { type HostFile, type HostFiles, statusOf } from './host-files.js';

/** As a flag, a variable, a key in TOML or a setting in a URL. */
const KEY_FILE = /([?&])?key[-_]file(?:\s*=\s*|\s+)(?:'([^']+)'|"([^"]+)"|([^\s'"&;]+))/gi;
/**
 * The cluster's owner can name any path, and gets the file, so root makes only one that no other program acts on. That
 * leaves out two names of BIND's, and what systemd and our own commands read.
 */
const FOR_ROOT = /^\/etc\/((?!(rndc|trusted-key)\.)[\w-]+\.key|direct-backup\/(?!.*\.(env|toml)$)[^/]+)$/;

/** The key files that a command or a configuration names. */
export function keyFilesIn(host: HostFiles, text: string, base: string): string[] {
  return [...text.matchAll(KEY_FILE)].flatMap(([, inUrl, ...forms]) => {
    const written = forms.find(Boolean) ?? NO_KEY;
    const path = inUrl
      ? written.replace(/%{1,2}([0-9A-F]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)))
      : written;
    if (path === NO_KEY || path.includes('$')) return [];
    return [path.startsWith('~/') ? join(accountHome(host.owner.uid) ?? '/', path.slice(2)) : resolve(base, path)];
  });
}

/** The file to write, or why `path` stays without a key and what to do. Null if it has one. */
export async function planKeyFile(
  host: HostFiles,
  path: string,
  { given, isOnlyKey }: { readonly given: string | undefined; readonly isOnlyKey: boolean },
): Promise<HostFile | string | null> {
  if (statusOf(path)) return host.canRead(path) ? null : `the cluster's owner may not read the key file ${path}`;
  const missing = (why: string): string => `the key file ${path} is missing, and ${why}`;
  const byHand = "put it there, for the cluster's owner alone";
  if (unlessHidden(() => linkStatus(path))) return missing(`a link is in its place; remove that, or ${byHand}`);
  if (!isOnlyKey) return missing(`the original had several, which adopt cannot tell apart; ${byHand}`);
  if (!given || given === NO_KEY || resolve(given) === path)
    return missing(`no backup holds it; name a copy with --key-file, or ${byHand}`);
  const chown = FOR_ROOT.test(path) && (await host.takesRoot(path)) ? host.owner : undefined;
  const file = { path, mode: 0o600, keptAs: null, chown };
  if (await host.canWrite(file)) return { ...file, content: await readGiven(host, resolve(given)) };
  if (!host.isRoot && FOR_ROOT.test(path)) return missing(`only root may write in ${dirname(path)}; run adopt as root`);
  const limit = host.isRoot ? ', while root writes only /etc/NAME.key and in /etc/direct-backup' : '';
  return missing(`the cluster's owner may not write in ${dirname(path)}${limit}; ${byHand}`);
}

/** The cluster's owner gets the copy, and may have put a link to any file where the key was. */
async function readGiven(host: HostFiles, path: string): Promise<Buffer> {
  const file = await open(path).catch((error: unknown) => Promise.reject(fileError(error, `read ${path}`)));
  try {
    const [stats, real] = [await file.stat(), linkTarget(`/proc/self/fd/${file.fd}`)];
    if (!host.isRoot || stats.uid === host.owner.uid || stats.isFIFO() || real === path)
      return await file.readFile().catch((error: unknown) => Promise.reject(fileError(error, `read ${path}`)));
    throw new BackupError('KEY_UNUSABLE', `${path} leads through a link to ${real}, which is not the cluster owner's`, {
      hint: 'if that is the key, name it with --key-file',
    });
  } finally {
    await file.close();
  }
}
