// Catalogs as a backup's files have them, before any replay. They hold old versions of rows too, and lack later ones, so
// they serve only to guess which files to fetch. The recovered server has the last word.
import { basename } from 'node:path';
import type { MirroredBackup } from '../../../mirrors/backup.js';
import type { MirroredEntry } from '../../../mirrors/file-list.js';
import { nameIn, oidIn, PG_DATABASE } from '../../../postgres/catalog-rows.js';
import { databaseFileOf } from '../../../postgres/file-classes.js';
import { parseRelationMap, RELATION_MAP_NAME } from '../../../postgres/relation-map.js';
import { rowsIn } from '../../../postgres/shared-catalog.js';
import type { FileEntry } from '../../../repository/spans/file-list.js';

type StoredFile = MirroredEntry & FileEntry;

export interface Named {
  readonly oid: number;
  readonly name: string;
}

/** The files of one database, or the shared ones. */
export class StoredCatalogs {
  readonly #backup: MirroredBackup;
  readonly #pageBytes: number;
  /** By their names without a segment's number. */
  readonly #files: ReadonlyMap<string, readonly StoredFile[]>;

  /** `database` is an OID, or null for the shared catalogs. */
  static async of(backup: MirroredBackup, database: number | null, pageBytes: number): Promise<StoredCatalogs> {
    const files = new Map<string, StoredFile[]>();
    for await (const entry of backup.entries()) {
      const { path } = entry;
      const isIn = database === null ? path.startsWith('global/') : databaseFileOf(path)?.database === database;
      const name = basename(path).replace(/\.\d+$/, '');
      if (isIn && entry.type === 'file') files.set(name, [...(files.get(name) ?? []), entry]);
    }
    return new StoredCatalogs(backup, pageBytes, files);
  }

  private constructor(backup: MirroredBackup, pageBytes: number, files: ReadonlyMap<string, readonly StoredFile[]>) {
    this.#backup = backup;
    this.#pageBytes = pageBytes;
    this.#files = files;
  }

  /** Of the shared catalogs. */
  async databases(): Promise<Named[]> {
    return this.rows((await this.mapping())(PG_DATABASE), namedIn);
  }

  /** The file number of each catalog whose row in pg_class gives none. */
  async mapping(): Promise<(oid: number) => number> {
    const [file] = this.#files.get(RELATION_MAP_NAME) ?? [];
    const map = file && parseRelationMap(await this.#backup.read(file));
    return (oid) => map?.get(oid) ?? oid;
  }

  async rows<Row>(filenode: number, read: (columns: Buffer) => Row): Promise<Row[]> {
    const rows: Row[] = [];
    for (const file of this.#files.get(String(filenode)) ?? []) {
      for await (const piece of this.#backup.pieces(file)) {
        for (let at = 0; at < piece.length; at += this.#pageBytes) {
          try {
            for (const columns of rowsIn(piece.subarray(at, at + this.#pageBytes)))
              if (columns) rows.push(read(columns));
          } catch (error) {
            // A page that was being written is torn until replay mends it.
            if (!(error instanceof RangeError)) throw error;
          }
        }
      }
    }
    return rows;
  }
}

/** For the catalogs whose rows begin with an OID and a name. */
export function namedIn(columns: Buffer): Named {
  return { oid: oidIn(columns), name: nameIn(columns) };
}
