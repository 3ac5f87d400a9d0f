import { walkOrderOf } from '../io/path-bytes.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { CONTROL_FILE_MAX_BYTES, CONTROL_FILE_PATH } from '../postgres/control-file.js';
import { DamageError } from './damage.js';
import type { Entry } from './file-list.js';

/** Room for about three million directories and links, as `heldBytesOf` counts them. */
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
  const outline = new Outline(cluster);
  for await (const entry of entries) {
    const fault = outline.add(entry);
    if (fault) throw new DamageError(object, `its file list has ${JSON.stringify(entry.path)} ${fault}`);
    yield entry;
  }
  const lack = outline.lack();
  if (lack) throw new DamageError(object, `its file list lacks ${lack}`);
}

/** About how much memory an entry takes until its restore or export ends. */
export function heldBytesOf(entry: Entry, isCluster: boolean): number {
  if (entry.type === 'file' && (!isCluster || BULK.test(entry.path))) return 0;
  const layers = entry.spans.flatMap((span) => span.layers);
  const extents = layers.reduce((count, layer) => count + 1 + layer.extents.length, 0);
  const blocks = entry.spans.reduce((count, { damaged }) => count + (damaged?.blocks.length ?? 0), 0);
  const target = entry.type === 'symlink' ? entry.target : '';
  const acl = (entry.acl?.access?.length ?? 0) + (entry.acl?.default?.length ?? 0);
  return HELD_BYTES.entry + entry.path.length + target.length + acl + HELD_BYTES.extent * (extents + blocks);
}

/** What a file list has named so far, without the files that came in order, which are nearly all. */
class Outline {
  readonly #cluster: ClusterInfo | null;
  readonly #tablespaces: ReadonlySet<string>;
  readonly #directories = new Set<string>();
  readonly #others = new Set<string>();
  #previous: string | null = null;
  /** How far the walk has come. */
  #frontier = '';
  #heldBytes = 0;
  #unorderedBytes = 0;
  #hasControlFile = false;

  constructor(cluster: ClusterInfo | null) {
    this.#cluster = cluster;
    this.#tablespaces = new Set(cluster?.tablespaces.map(({ oid }) => `pg_tblspc/${oid}`));
  }

  /** Returns what is wrong with the entry, if anything. */
  add(entry: Entry): string | null {
    const { path, type } = entry;
    if (path === this.#previous || this.#directories.has(path) || this.#others.has(path)) return 'twice';
    if (!this.#fits(entry)) return 'out of place';
    if (this.#cluster && type === 'file' && path === CONTROL_FILE_PATH) {
      if (entry.size > CONTROL_FILE_MAX_BYTES) return `with ${entry.size} bytes`;
      this.#hasControlFile = true;
    }

    const key = walkOrderOf(path);
    const isInOrder = key > this.#frontier;
    if (isInOrder) this.#frontier = key;
    else this.#unorderedBytes += HELD_BYTES.entry + path.length;
    if (type === 'directory') this.#directories.add(path);
    else if (type === 'symlink' || !isInOrder) this.#others.add(path);
    this.#previous = path;
    this.#heldBytes += heldBytesOf(entry, this.#cluster !== null);
    return Math.max(this.#heldBytes, this.#unorderedBytes) > HELD_BYTES_MAX ? 'beyond what a backup may hold' : null;
  }

  lack(): string | null {
    if (this.#previous === null) return 'the directory itself';
    return this.#cluster && !this.#hasControlFile ? CONTROL_FILE_PATH : null;
  }

  #fits({ path, type }: Entry): boolean {
    if (path === '') return type === 'directory';
    const parent = path.slice(0, Math.max(0, path.lastIndexOf('/')));
    // So nothing is ever written through a link.
    if (!this.#directories.has(parent)) return false;
    if (this.#tablespaces.has(path)) return type === 'directory';
    if (!this.#tablespaces.has(parent)) return true;
    // The backup chooses a tablespace's location, so it must not also choose a name there, such as authorized_keys.
    return type === 'directory' && /\/PG_(\d+)_\d+$/.exec(path)?.[1] === String(this.#cluster?.version);
  }
}
