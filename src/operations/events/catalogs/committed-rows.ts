import {
  encodingIn,
  nameIn,
  oidIn,
  PG_CLASS,
  PG_DATABASE,
  PG_INHERITS,
  PG_NAMESPACE,
  parentIn,
  type Relation,
  relationIn,
} from '../../../postgres/catalog-rows.js';
import { decodeName } from '../../../postgres/encodings.js';
import type { VersionFacts } from '../../../postgres/versions.js';

/** A table's name. The schema is its OID where pg_namespace lacks it. */
export interface NamedTable {
  readonly oid: number;
  readonly schema: string | number;
  readonly name: string;
}

/** The catalogs of one database, or the shared ones, as a new transaction would see them. */
export class CommittedRows {
  /** That of its names, which only the shared catalogs know. */
  encoding = 0;
  readonly #facts: VersionFacts;
  readonly #catalogs = new Map<number, Map<number, Buffer>>();
  readonly #oidsByFile = new Map<string, number>();

  constructor(facts: VersionFacts) {
    this.#facts = facts;
  }

  set(catalog: number, row: Buffer): void {
    const oid = oidIn(row);
    if (catalog === PG_CLASS) {
      const { tablespace, file, rewrites } = relationIn(row, this.#facts);
      // It never outlives its transaction. That of pg_class itself is made in one file and deleted from another.
      if (rewrites !== 0) return;
      this.delete(catalog, oid);
      this.#oidsByFile.set(`${tablespace}/${file}`, oid);
    }
    // A copy, so that it does not keep its whole page in memory.
    this.#rowsOf(catalog).set(oid, Buffer.from(row));
  }

  delete(catalog: number, oid: number): void {
    const relation = catalog === PG_CLASS && this.relation(oid);
    const key = relation && `${relation.tablespace}/${relation.file}`;
    if (key && this.#oidsByFile.get(key) === oid) this.#oidsByFile.delete(key);
    this.#rowsOf(catalog).delete(oid);
  }

  name(catalog: number, oid: number): string | undefined {
    const row = this.#rowsOf(catalog).get(oid);
    return row && decodeName(nameIn(row), this.encoding);
  }

  /** Of the shared catalogs. */
  encodingOf(database: number): number {
    const row = this.#rowsOf(PG_DATABASE).get(database);
    return row ? encodingIn(row) : 0;
  }

  relation(oid: number): Relation | undefined {
    const row = this.#rowsOf(PG_CLASS).get(oid);
    return row && relationIn(row, this.#facts);
  }

  /** WAL names the tablespace even where pg_class leaves it to the database. */
  oidOfFile(tablespace: number, file: number): number | undefined {
    return this.#oidsByFile.get(`${tablespace}/${file}`) ?? this.#oidsByFile.get(`0/${file}`);
  }

  /** A user's table, then the one whose partition or child it is, and so on. Empty for any other relation. */
  ancestry(oid: number): NamedTable[] {
    const tables: NamedTable[] = [];
    for (let table = this.relation(oid); table?.isUserTable && tables.every((one) => one.oid !== table?.oid); ) {
      const schema = this.name(PG_NAMESPACE, table.namespace) ?? table.namespace;
      tables.push({ oid: table.oid, schema, name: this.name(PG_CLASS, table.oid) as string });
      const link = this.#rowsOf(PG_INHERITS).get(table.oid);
      table = link && this.relation(parentIn(link));
    }
    return tables;
  }

  userTables(): NamedTable[] {
    return [...this.#rowsOf(PG_CLASS).keys()].flatMap((oid) => this.ancestry(oid).slice(0, 1));
  }

  #rowsOf(catalog: number): Map<number, Buffer> {
    const rows = this.#catalogs.get(catalog) ?? new Map<number, Buffer>();
    this.#catalogs.set(catalog, rows);
    return rows;
  }
}
