import { basename } from 'node:path';
import type { Disk } from './disk.js';
import type { Rule } from './recording.js';

const MANIFEST = /\/backups\/[^/]+\/\d[^/]+$/;
const PACK_OR_WAL = /\/(data|meta)\/[^/]+\/\w\w\/\w{32}$|\/wal\/[^/]+\/\d+\/[^/]+\/\w[^/]+$/;
const MARK = /\/(pinned|trimmed|damaged)\/[^/]+\/\w[^/]+$/;
const SLOT = /\/keys\/[^/]+\/\w[^/]+$/;
const MARKER = /\/direct-backup\.json$/;
/** Not job records and temporary files, which are for `prune` to clear away. */
const OBJECT = new RegExp([MANIFEST, PACK_OR_WAL, MARK, SLOT, MARKER].map(({ source }) => source).join('|'));
const WAL_NOTE = /\/direct-backup-archived\/\w{24}$/;

/** The order in which a directory repository must be written, and what must be durable when a command succeeds. */
export const repositoryRule: Rule = ({ kind, path, from = '' }, disk) => {
  const after = (what: string, pattern: RegExp) => unlessDurable(what, disk.atRisk(pattern));
  if (kind === 'acknowledge') return after('success', OBJECT);
  if (kind === 'open' && WAL_NOTE.test(path)) return segmentBeforeNote(basename(path), disk);
  if (kind === 'remove') {
    if (PACK_OR_WAL.test(path)) return after('the deletion of a pack or WAL', MANIFEST);
    // The backups and the keys that stay were the reason to let this one go.
    const peers = [MANIFEST, SLOT].find((pattern) => pattern.test(path));
    const staying = peers ? disk.atRisk(peers).filter((peer) => disk.has(peer)) : [];
    return unlessDurable('the deletion of a backup or a key', staying);
  }
  if (!OBJECT.test(path) || kind === 'sync') return [];
  if (kind !== 'link' && kind !== 'rename') return [`${path} was written under its own name`];
  if (disk.hasUnsyncedContents(from)) return [`${path} was named before its contents were durable`];
  if (MANIFEST.test(path)) return [PACK_OR_WAL, MARK, MARKER].flatMap((needed) => after('a manifest', needed));
  return MARKER.test(path) ? after('the marker', SLOT) : [];
};

/** The same for a restore into `dir`, which with its tablespaces lies below `root`. */
export function restoreRule(root: string, dir: string): Rule {
  const [control, marker] = [`${dir}/global/pg_control`, `${dir}/direct-backup.unfinished`];
  const isMarker = (path: string) => basename(path) === basename(marker);
  const atRisk = (disk: Disk) => disk.atRisk(new RegExp(`^${root}/`));
  return ({ kind, path }, disk) => {
    if (kind === 'acknowledge') return unlessDurable('success', atRisk(disk));
    if (kind === 'sync' || !path.startsWith(`${root}/`)) return [];
    const isCommit = (kind === 'rename' && path === control) || (kind === 'remove' && path === marker);
    if (isCommit) {
      const left = atRisk(disk).filter((other) => !isMarker(other));
      return unlessDurable(`the ${kind} of ${basename(path)}`, left);
    }
    if (isMarker(path) || path === dir || (kind === 'remove' && path === control)) return [];
    if (disk.mayHave(control)) return [`${path} was changed while pg_control could come back`];
    // Without its marker, nothing would resume the restore.
    const isUnclaimed = path.startsWith(`${dir}/`) && !disk.isDurable(marker) && !disk.hasUnsyncedContents(marker);
    return isUnclaimed ? unlessDurable(`a change to ${path}`, [marker]) : [];
  };
}

function segmentBeforeNote(name: string, disk: Disk): string[] {
  const object = disk.paths.find((path) => PACK_OR_WAL.test(path) && basename(path) === name);
  return object && disk.isDurable(object) ? [] : unlessDurable('its acknowledgement', [name]);
}

function unlessDurable(what: string, atRisk: readonly string[]): string[] {
  return atRisk.map((path) => `${path} was not durable before ${what}`);
}
