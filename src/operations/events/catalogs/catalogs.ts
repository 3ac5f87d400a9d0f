import { isUsableRow, PG_CLASS, PG_DATABASE, relationIn } from '../../../postgres/catalog-rows.js';
import type { ClusterInfo } from '../../../postgres/cluster-info.js';
import { parseRelationMap } from '../../../postgres/relation-map.js';
import { factsOf, type VersionFacts } from '../../../postgres/versions.js';
import type { RecordBody } from '../../../postgres/wal/record-body.js';
import type { OpenTransactions, RowHistory } from '../open-transactions.js';
import type { BackupFiles } from './backup-files.js';
import { CatalogFile, type RowVersion } from './catalog-file.js';
import { CommitLog } from './commit-log.js';
import type { CommittedRows } from './committed-rows.js';
import { CATALOGS, Database, SHARED, UNMAPPED_CATALOGS } from './database.js';

/** The catalogs that hold names. A database's are read from the backup when the WAL first mentions it, and then redone. */
export class Catalogs {
  readonly log: CommitLog;
  readonly #backup: BackupFiles;
  readonly #open: OpenTransactions;
  readonly #facts: VersionFacts;
  readonly #pageBytes: number;
  readonly #databases = new Map<number, Database>();
  /** The catalog that each file number stands for in some database of the backup. */
  #storedFiles: Map<number, number> | undefined;

  constructor(backup: BackupFiles, { version, pageSize }: ClusterInfo, open: OpenTransactions) {
    this.log = new CommitLog(backup, pageSize);
    this.#backup = backup;
    this.#open = open;
    this.#facts = factsOf(version);
    this.#pageBytes = pageSize;
  }

  ifLoaded(oid: number): Database | undefined {
    return this.#databases.get(oid);
  }

  async load(oid: number): Promise<Database> {
    const database = this.#databases.get(oid) ?? (await this.#readStored(oid));
    this.#databases.set(oid, database);
    return database;
  }

  /** Only for WAL after the backup's end: until then a page may be torn, or be ahead of the WAL. */
  async rowsOf(oid: number): Promise<CommittedRows> {
    const database = await this.load(oid);
    return database.rows ?? database.settle(this.log, this.#open, this.#facts);
  }

  async redo(database: Database, file: CatalogFile, record: RecordBody): Promise<void> {
    const { catalog } = file;
    const { ended, made, seen } = file.redo(record);
    for (const version of database.rows ? [ended, made] : []) {
      if (version && isUsableRow(catalog, version.columns, this.#facts))
        this.#open.noteChange(record.xid, { catalog, version, isMade: version === made }, 'now');
    }
    if (catalog === PG_CLASS) await this.#followFilesIn(database, seen);
  }

  commit(oid: number, histories: readonly RowHistory[]): void {
    const own = this.#databases.get(oid);
    const shared = histories.filter(({ catalog }) => catalog === PG_DATABASE);
    own?.commit(histories.filter(({ catalog }) => catalog !== PG_DATABASE));
    this.#databases.get(SHARED)?.commit(shared);
    for (const { catalog, made } of histories) {
      const rewritten = catalog === PG_CLASS && made[0] ? relationIn(made[0].row, this.#facts).rewrites : 0;
      if (CATALOGS.includes(rewritten))
        (rewritten === PG_DATABASE ? this.#databases.get(SHARED) : own)?.forgetOldFilesOf(rewritten);
    }
    for (const dropped of shared) if (!dropped.after) this.#databases.delete(dropped.oid);
  }

  async setRelationMap(oid: number, map: Buffer): Promise<void> {
    await this.#takeMap(await this.load(oid), map);
  }

  /** CREATE DATABASE by a copy of the files. A move to another tablespace is logged as a copy onto itself. */
  async copyDatabase(oid: number, templateOid: number): Promise<void> {
    if (oid !== templateOid) this.#databases.set(oid, (await this.load(templateOid)).copyAs(oid));
  }

  /**
   * CREATE DATABASE by page images. They do not name the template, and pg_namespace may come before the pg_class that
   * tells which file it is. So a file is followed if it is such a catalog in any database.
   */
  async expectDatabase(oid: number): Promise<void> {
    if (!this.#storedFiles) {
      this.#storedFiles = new Map();
      for (const stored of this.#backup.databases) {
        const { files } = this.#databases.get(stored) ?? (await this.#readStored(stored));
        for (const [number, { catalog }] of files) this.#storedFiles.set(number, catalog);
      }
    }
    const known = [...this.#databases.values()].flatMap(({ files }) =>
      [...files].map(([number, { catalog }]) => [number, catalog] as const),
    );
    const database = new Database(oid);
    for (const [number, catalog] of [...this.#storedFiles, ...known])
      if (UNMAPPED_CATALOGS.includes(catalog)) database.files.set(number, new CatalogFile(catalog, number));
    this.#databases.set(oid, database);
  }

  async #readStored(oid: number): Promise<Database> {
    const database = new Database(oid);
    const map = await this.#backup.relationMap(oid);
    if (map) await this.#takeMap(database, map);
    return database;
  }

  async #takeMap(database: Database, map: Buffer): Promise<void> {
    database.relationMap = parseRelationMap(map);
    const catalog = database.oid === SHARED ? PG_DATABASE : PG_CLASS;
    await this.#follow(database, catalog, database.relationMap.get(catalog) ?? catalog);
  }

  /** A catalog's next file is filled before anything points to it, but the row of the new copy comes first. */
  async #followFilesIn(database: Database, versions: readonly RowVersion[]): Promise<void> {
    for (const { columns } of versions) {
      if (!isUsableRow(PG_CLASS, columns, this.#facts)) continue;
      const { oid, file, rewrites } = relationIn(columns, this.#facts);
      if (UNMAPPED_CATALOGS.includes(oid)) await this.#follow(database, oid, file);
      else if (CATALOGS.includes(rewrites))
        await this.#follow(rewrites === PG_DATABASE ? await this.load(SHARED) : database, rewrites, file || oid);
    }
  }

  async #follow(database: Database, catalog: number, number: number): Promise<void> {
    if (database.files.get(number)?.catalog === catalog) return;
    const file = new CatalogFile(catalog, number);
    database.files.set(number, file);
    let block = 0;
    for await (const page of this.#backup.pages(database.oid, number, this.#pageBytes)) {
      const versions = file.setPage(block++, page);
      if (catalog === PG_CLASS) await this.#followFilesIn(database, versions);
    }
  }
}
