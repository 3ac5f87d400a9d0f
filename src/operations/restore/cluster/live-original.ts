// Two primaries of one cluster that archive to the same place make a split history.

import { join } from 'node:path';
import { exists } from '../../../common/optional-file.js';
import { realPathOf } from '../../../common/paths.js';
import { settingsOnDisk } from '../../../postgres/config/discovery.js';
import { settingIn } from '../../../postgres/config/seal.js';
import { isOff } from '../../../postgres/config/syntax.js';
import { archiveCommandOf } from '../../../postgres/config/tree.js';
import { readControlFile } from '../../../postgres/control-file.js';
import { readPostmaster } from '../../../postgres/postmaster-pid.js';
import { isServerProcess, runningDataDirectories } from '../../../postgres/running-servers.js';

type Settings = ReadonlyMap<string, string>;

/**
 * The data directory of a primary on this host that archives where the copy in `dir` would with `settings`. Null if
 * this user sees none, and for a standby. `formerDir` is the one that was backed up.
 */
export async function findLiveOriginal(
  dir: string,
  settings: Settings | null,
  formerDir: string | undefined,
): Promise<string | null> {
  if (!settings || !archives(settings) || (await exists(join(dir, 'standby.signal')))) return null;
  const { systemId } = await readControlFile(dir, 'auto');
  const isOriginal = async (other: string): Promise<boolean> => {
    if (!isServerProcess((await readPostmaster(other))?.pid ?? 0) || (await realPathOf(other)) === dir) return false;
    const [control, theirs] = [await readControlFile(other, 'auto'), await settingsOnDisk(other)];
    const isPrimary = control.systemId === systemId && control.state === 'in production';
    return (
      isPrimary &&
      theirs !== null &&
      archives(theirs) &&
      shareArchive(archiveCommandOf(settings), archiveCommandOf(theirs))
    );
  };
  // Root in a container may not see where the processes of others work.
  for (const other of new Set([...(formerDir ? [formerDir] : []), ...runningDataDirectories()]))
    if (await isOriginal(other).catch(() => false)) return other;
  return null;
}

function archives(settings: Settings): boolean {
  return !isOff(settingIn(settings, 'archive_mode')) && archiveCommandOf(settings) !== '';
}

/** A copy is given an archive of its own by another source, repository or configuration file. */
function shareArchive(one: string, other: string): boolean {
  if (![one, other].every((command) => /\bwal-push\b/.test(command))) return one === other;
  const both = (name: string): string[][] => {
    const option = new RegExp(`(?:--${name}[= ]+|DIRECT_BACKUP_${name}=)['"]?([^\\s'"?;]+)`, 'gi');
    return [one, other].map((command) => [...command.matchAll(option)].map(([, value = '']) => value));
  };
  const [source, otherSource] = both('source').map((values) => values.at(-1));
  const overlap = ([ours = [], theirs = []]: string[][]): boolean =>
    ours.length === 0 || theirs.length === 0 || ours.some((value) => theirs.includes(value));
  return source === otherSource && overlap(both('repo')) && overlap(both('config'));
}
