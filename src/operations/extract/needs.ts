// Which files of the backup to fetch. The first try guesses them from the backup's own catalogs, and is right unless the
// tables or their database have got other names or more members since. Each later try adds what the last one lacked.
import { usageError } from '../../common/errors.js';
import { PG_CLASS, PG_INHERITS, PG_NAMESPACE, relationIn } from '../../postgres/catalog-rows.js';
import { databaseFileOf, FIRST_USER_OID } from '../../postgres/file-classes.js';
import { factsOf } from '../../postgres/versions.js';
import type { Replay } from '../../recovery/plan.js';
import type { FileEntry } from '../../repository/spans/file-list.js';
import { Holes } from '../restore/partial/holes.js';
import { type Named, namedIn, StoredCatalogs } from '../restore/partial/stored-catalogs.js';
import type { PlannedRestore } from '../restore/prepare.js';
import type { Request } from './options.js';
import { DUMPED_KINDS, isWholeDatabase, selectRelations } from './selection.js';

const PG_INDEX = 2610;
/** pg_largeobject and its index: catalogs that hold users' data. */
export const LARGE_OBJECT_OIDS = [2613, 2683];
const TEMPLATES = ['template0', 'template1'];
const SERVERS_OWN = /^(base|global|pg_(?!log\/)\w+)\//;
const LOGS = /^(pg_)?log\//;
/** What else lies in a data directory may be configuration, but not if it is larger. */
const OTHER_FILE_BYTES_MAX = 2 ** 20;

export class Needs {
  /** Known once the first backup is. */
  database = '';
  /** As the backup has them. */
  databases: readonly Named[] = [];
  readonly #request: Request;
  /** The file numbers that a try has lacked, by the database's OID in the backup. */
  readonly #lacked = new Map<number, Set<number>>();

  constructor(request: Request) {
    this.#request = request;
  }

  add(database: number, filenode: number): void {
    this.#lacked.set(database, (this.#lacked.get(database) ?? new Set<number>()).add(filenode));
  }

  async holesIn({ stored }: PlannedRestore, { walPath, backup }: Replay): Promise<Holes> {
    const { pageSize } = walPath.carried.control;
    this.databases = await (await StoredCatalogs.of(stored, null, pageSize)).databases();
    this.database = this.#request.database ?? onlyDatabase(this.databases);
    const named = this.databases.filter(({ name }) => name === this.database);
    // One that was made after the backup is usually a copy of a template.
    const likely = named.length > 0 ? named : this.databases.filter(({ name }) => TEMPLATES.includes(name));
    const tests = new Map<number, (filenode: number) => boolean>();
    for (const database of new Set([...likely.map(({ oid }) => oid), ...this.#lacked.keys()])) {
      const guess = isWholeDatabase(this.#request)
        ? () => true
        : await this.#guess(await StoredCatalogs.of(stored, database, pageSize), backup.cluster.version);
      tests.set(database, (filenode) => guess(filenode) || Boolean(this.#lacked.get(database)?.has(filenode)));
    }
    return Holes.in(stored, (entry) => {
      const file = databaseFileOf(entry.path);
      if (!file) return mayBeRead(entry);
      return file.filenode === null || Boolean(tests.get(file.database)?.(file.filenode));
    });
  }

  async #guess(catalogs: StoredCatalogs, version: number): Promise<(filenode: number) => boolean> {
    const { needsIndexes, needsLargeObjects } = this.#request;
    const mapped = await catalogs.mapping();
    const facts = factsOf(version);
    const classes = await catalogs.rows(mapped(PG_CLASS), (row) => ({ ...namedIn(row), ...relationIn(row, facts) }));
    const rowsOf = async <Row>(catalog: number, read: (columns: Buffer) => Row): Promise<Row[]> => {
      const filenodes = new Set(classes.filter(({ oid }) => oid === catalog).map(({ file }) => file));
      return (await Promise.all([...filenodes].map((filenode) => catalogs.rows(filenode, read)))).flat();
    };
    const pairIn = (columns: Buffer): [number, number] => [columns.readUInt32LE(0), columns.readUInt32LE(4)];
    const [namespaces, inherits, indexes] = await Promise.all([
      rowsOf(PG_NAMESPACE, namedIn),
      rowsOf(PG_INHERITS, pairIn),
      rowsOf(PG_INDEX, pairIn),
    ]);

    const schemaOf = new Map(namespaces.map(({ oid, name }) => [oid, name]));
    const parentsOf = new Map<number, number[]>();
    for (const [child, parent] of inherits) parentsOf.set(child, [...(parentsOf.get(child) ?? []), parent]);
    const relations = classes
      .filter(({ oid, kind }) => oid >= FIRST_USER_OID && DUMPED_KINDS.includes(kind))
      .map(({ oid, name, kind, namespace }) => {
        const schema = schemaOf.get(namespace) ?? '';
        return { oid, name, kind, schema, isVisible: schema === 'public', parents: parentsOf.get(oid) ?? [] };
      });
    const selected = selectRelations({ schemas: [...schemaOf.values()], relations }, this.#request);
    const tables = new Set(selected.filter(({ kind }) => kind === 'r').map(({ oid }) => oid));
    const toasts = new Set(classes.filter(({ oid }) => tables.has(oid)).map(({ toast }) => toast));
    const indexed = indexes.filter(([, table]) => toasts.has(table) || (needsIndexes && tables.has(table)));
    const wanted = new Set([...tables, ...toasts, ...indexed.map(([index]) => index)]);

    const isCatalog = (oid: number): boolean =>
      oid < FIRST_USER_OID && (needsLargeObjects || !LARGE_OBJECT_OIDS.includes(oid));
    // pg_dump may read every sequence, whichever it dumps.
    const needed = classes.filter(({ oid, kind }) => isCatalog(oid) || wanted.has(oid) || kind === 'S');
    const filenodes = new Set(needed.map(({ oid, file }) => file || mapped(oid)));
    return (filenode) => isCatalog(filenode) || filenodes.has(filenode);
  }
}

function onlyDatabase(databases: readonly Named[]): string {
  const names = new Set(databases.map(({ name }) => name).filter((name) => ![...TEMPLATES, 'postgres'].includes(name)));
  if (names.size < 2) return [...names][0] ?? 'postgres';
  throw usageError(
    `the cluster has several databases, such as ${[...names].sort().slice(0, 10).join(', ')}`,
    'name one with --dbname',
  );
}

/** For a file outside the databases' directories. */
function mayBeRead({ path, size }: FileEntry): boolean {
  return SERVERS_OWN.test(path) || path.endsWith('.conf') || (size <= OTHER_FILE_BYTES_MAX && !LOGS.test(path));
}
