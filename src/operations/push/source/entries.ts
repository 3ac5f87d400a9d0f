import { type BigIntStats, statSync } from 'node:fs';
import { fileError } from '../../../common/errors.js';
import { encodePath } from '../../../common/paths.js';
import { modeWithout, readAcl } from '../../../io/acl.js';
import type { EntryMetadata, SourceBytes, SourceDirectory, SourceEntry, SourceFile } from './source.js';

const PERMISSION_BITS = 0o7777;
const GROUP_AND_OTHER_BITS = 0o77;
const READ_WRITE_BITS = 0o666;

export function fileEntry(path: string, location: string, stats: BigIntStats): SourceFile {
  const { mode, uid, gid, mtimeNs } = metadataOf(path, stats);
  const { dev: device, ino: inode, ctimeNs } = stats;
  return { type: 'file', path, mode, uid, gid, mtimeNs, location, size: Number(stats.size), device, inode, ctimeNs };
}

export function directoryEntry(path: string, location: string, stats: BigIntStats): SourceDirectory {
  return { type: 'directory', ...metadataOf(path, stats), location };
}

/** Adds to a walk's entries what their status does not show. */
export function* withAcls(walk: Iterable<SourceEntry>): Generator<SourceEntry> {
  for (const entry of walk) {
    if (entry.type !== 'file' && entry.type !== 'directory') {
      yield entry;
      continue;
    }
    const access = entry.type === 'file' ? accessAclOf(entry.location, entry.mode) : readAcl(entry.location, 'access');
    const inherited = entry.type === 'directory' ? readAcl(entry.location, 'default') : undefined;
    if (!access && !inherited) yield entry;
    else yield { ...entry, mode: modeWithout(access, entry.mode), acl: { access, default: inherited } };
  }
}

// The mode shows the most that an ACL gives to anyone but the owner, so most clusters cost no call.
function accessAclOf(location: string, mode: number): string | undefined {
  return mode & GROUP_AND_OTHER_BITS ? readAcl(location, 'access') : undefined;
}

/** A file that is not on disk, with the owner and mode that the server would give it in the data directory `root`. */
export function madeEntry(path: string, content: Uint8Array, root: BigIntStats): SourceBytes {
  const metadata = metadataOf(path, root);
  const mtimeNs = BigInt(Date.now()) * 1_000_000n;
  return { type: 'bytes', ...metadata, mode: metadata.mode & READ_WRITE_BITS, mtimeNs, content };
}

export function metadataOf(path: string, stats: BigIntStats): EntryMetadata {
  return {
    path,
    mode: Number(stats.mode) & PERMISSION_BITS,
    uid: Number(stats.uid),
    gid: Number(stats.gid),
    mtimeNs: stats.mtimeNs,
  };
}

/** The status of something that has to be there, following links. Its mode gives nobody more than its ACL does. */
export function statOf(location: string): BigIntStats {
  try {
    const stats = statSync(encodePath(location), { bigint: true });
    const mode = Number(stats.mode);
    return Object.assign(stats, { mode: BigInt(modeWithout(accessAclOf(location, mode), mode)) });
  } catch (error) {
    throw fileError(error, `read ${location}`);
  }
}
