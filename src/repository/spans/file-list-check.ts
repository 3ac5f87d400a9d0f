import { walkOrderOf } from '../../common/paths.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { CONTROL_FILE_MAX_BYTES, CONTROL_FILE_PATH } from '../../postgres/control-file.js';
import { DamageError } from '../format/damage.js';
import type { Entry, EntryLine, Span } from './file-list.js';

/** Enough for about three million directories and links, as `heldBytesOf` counts them. */
export const HELD_BYTES_MAX = 2 ** 30;
const HELD_BYTES = { entry: 256, extent: 64 };

/** Where nearly all of a cluster's files are. A restore adapts none of these, and so need not keep track of them. */
export const BULK = /^(base|global|pg_tblspc|pg_xact|pg_multixact|pg_commit_ts)\//;

/** Passes on the entries of the manifest `object`, each once it is known to have a place in the backup. */
export async function* inTheirPlaces<Listed extends Entry>(
  entries: AsyncIterable<Listed>,
  object: string,
  cluster: ClusterInfo | null,
): AsyncGenerator<Listed> {
  const tablespaces = new Set(cluster?.tablespaces.map(({ oid }) => `pg_tblspc/${oid}`));
  // What the list has named so far, without the files that came in order, which are nearly all.
  const directories = new Set<string>();
  const others = new Set<string>();
  let previous: string | null = null;
  /** How far the walk has come. */
  let frontier = '';
  let heldBytes = 0;
  let unorderedBytes = 0;
  let hasControlFile = false;

  const fits = ({ path, type }: Entry): boolean => {
    if (path === '') return type === 'directory';
    const parent = path.slice(0, Math.max(0, path.lastIndexOf('/')));
    // So nothing is ever written through a link.
    if (!directories.has(parent)) return false;
    if (tablespaces.has(path)) return type === 'directory';
    if (!tablespaces.has(parent)) return true;
    // The backup chooses a tablespace's location, so it must not also choose a name there, such as authorized_keys.
    return type === 'directory' && /\/PG_(\d+)_\d+$/.exec(path)?.[1] === String(cluster?.version);
  };
  const faultAt = (path: string, fault: string): DamageError =>
    new DamageError(object, `its file list has ${JSON.stringify(path)} ${fault}`);

  for await (const entry of entries) {
    const { path, type } = entry;
    if (path === previous || directories.has(path) || others.has(path)) throw faultAt(path, 'twice');
    if (!fits(entry)) throw faultAt(path, 'out of place');
    if (cluster && entry.type === 'file' && path === CONTROL_FILE_PATH) {
      if (entry.size > CONTROL_FILE_MAX_BYTES) throw faultAt(path, `with ${entry.size} bytes`);
      hasControlFile = true;
    }

    const key = walkOrderOf(path);
    const isInOrder = key > frontier;
    if (isInOrder) frontier = key;
    else unorderedBytes += HELD_BYTES.entry + path.length;
    if (type === 'directory') directories.add(path);
    else if (type === 'symlink' || !isInOrder) others.add(path);
    previous = path;
    heldBytes += heldBytesOf(entry, entry.spans, cluster !== null);
    if (Math.max(heldBytes, unorderedBytes) > HELD_BYTES_MAX) throw faultAt(path, 'beyond what a backup may hold');
    yield entry;
  }
  if (previous === null) throw new DamageError(object, 'its file list lacks the directory itself');
  if (cluster && !hasControlFile) throw new DamageError(object, `its file list lacks ${CONTROL_FILE_PATH}`);
}

/** About how much memory an entry takes until its restore or export ends. */
export function heldBytesOf(entry: EntryLine, spans: readonly Span[], isCluster: boolean): number {
  if (entry.type === 'file' && (!isCluster || BULK.test(entry.path))) return 0;
  const layers = spans.flatMap((span) => span.layers);
  const extents = layers.reduce((count, layer) => count + 1 + layer.extents.length, 0);
  const blocks = spans.reduce((count, { damaged }) => count + (damaged?.blocks.length ?? 0), 0);
  const target = entry.type === 'symlink' ? entry.target : '';
  const acl = (entry.acl?.access?.length ?? 0) + (entry.acl?.default?.length ?? 0);
  return HELD_BYTES.entry + entry.path.length + target.length + acl + HELD_BYTES.extent * (extents + blocks);
}
