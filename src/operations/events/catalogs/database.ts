import { isUsableRow, PG_CLASS, PG_DATABASE, PG_INHERITS, PG_NAMESPACE } from '../../../postgres/catalog-rows.js';
import type { VersionFacts } from '../../../postgres/versions.js';
import type { OpenTransactions, RowHistory } from '../open-transactions.js';
import type { CatalogFile } from './catalog-file.js';
import type { CommitLog } from './commit-log.js';
import { CommittedRows } from './committed-rows.js';

/** What WAL has for the database of a shared catalog. */
export const SHARED = 0;
/** Those whose files only pg_class can tell. */
export const UNMAPPED_CATALOGS: readonly number[] = [PG_NAMESPACE, PG_INHERITS];
export const CATALOGS: readonly number[] = [PG_CLASS, PG_DATABASE, ...UNMAPPED_CATALOGS];

/** The catalogs of one database, or the shared ones, as far as the WAL has been read. */
export class Database {
  readonly oid: number;
  /** By their numbers. A catalog has two while it is rewritten. */
  readonly files = new Map<number, CatalogFile>();
  relationMap: ReadonlyMap<number, number> = new Map();
  /** Null until `settle`. Before that only the files are kept current. */
  rows: CommittedRows | null = null;

  constructor(oid: number) {
    this.oid = oid;
  }

  copyAs(oid: number): Database {
    const copy = new Database(oid);
    copy.relationMap = this.relationMap;
    for (const [number, file] of this.files) copy.files.set(number, file.copy());
    return copy;
  }

  /** Sorts the versions in the files into committed rows and the work of open transactions. The files must be consistent. */
  async settle(log: CommitLog, open: OpenTransactions, facts: VersionFacts): Promise<CommittedRows> {
    const rows = new CommittedRows(facts);
    this.rows = rows;
    for (const catalog of CATALOGS) {
      for (const version of this.files.get(this.#fileNumberOf(catalog))?.versions() ?? []) {
        if (!isUsableRow(catalog, version.columns, facts)) continue;
        const [made, ended] = [await log.ofInsert(version), await log.ofDelete(version)];
        if (made === 'aborted' || ended === 'committed') continue;
        if (made === 'committed') rows.set(catalog, version.columns);
        else open.noteChange(version.xmin, { catalog, version, isMade: true }, 'earlier');
        if (ended === 'open') open.noteChange(version.xmax, { catalog, version, isMade: false }, 'earlier');
      }
    }
    return rows;
  }

  commit(histories: readonly RowHistory[]): void {
    for (const { catalog, oid, after } of histories) {
      if (after) this.rows?.set(catalog, after);
      else this.rows?.delete(catalog, oid);
    }
  }

  /** Call it when a catalog has got a new file. Its lock shows that no other rewrite of that catalog is under way. */
  forgetOldFilesOf(catalog: number): void {
    for (const [number, file] of this.files)
      if (file.catalog === catalog && number !== this.#fileNumberOf(catalog)) this.files.delete(number);
  }

  #fileNumberOf(catalog: number): number {
    return this.relationMap.get(catalog) ?? this.rows?.relation(catalog)?.file ?? 0;
  }
}
