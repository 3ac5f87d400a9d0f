// What a transaction took from the tables of its database. Every name is the one that the table had just before.
import { PG_CLASS, type Relation, relationIn } from '../../postgres/catalog-rows.js';
import type { VersionFacts } from '../../postgres/versions.js';
import type { CommittedRows, NamedTable } from './catalogs/committed-rows.js';
import type { RowHistory, Tally } from './open-transactions.js';

export interface Loss {
  readonly kind: 'delete' | 'update' | 'truncate' | 'drop-table';
  /** Its file's number, if no table is known to have that file. */
  readonly table: NamedTable | number;
  /** Those that it concerns, with all that they are partitions or children of. */
  readonly related: readonly NamedTable[];
  readonly rows: number | null;
}

/** A transaction at its commit, and its database before that. */
export interface Committing {
  readonly tallies: readonly Tally[];
  readonly histories: readonly RowHistory[];
  /** The files that it truncated in place. */
  readonly emptied: ReadonlySet<number>;
  readonly rows: CommittedRows;
  /** The files of the catalogs for which pg_class names none. */
  readonly mappedFiles: ReadonlySet<number>;
  readonly facts: VersionFacts;
}

type Written = Relation & { readonly order: number };

export function lossesOf(committing: Committing): Loss[] {
  const { histories, emptied, rows, facts } = committing;
  const relations = histories
    .filter(({ catalog }) => catalog === PG_CLASS)
    .map(({ oid, made, after }) => ({
      oid,
      isDropped: after === null,
      versions: made.map(({ row, order }): Written => ({ ...relationIn(row, facts), order })),
    }));
  const written = groupByFile(relations.flatMap(({ versions }) => versions));
  const whole = relations.flatMap(({ oid, isDropped, versions }): Loss[] => {
    const related = rows.ancestry(oid);
    const [table] = related;
    const isEmptied = versions.some(({ file }) => emptied.has(file));
    if (!table || !(isDropped || isEmptied || isTruncated([rows.relation(oid) as Relation, ...versions], written)))
      return [];
    return [{ kind: isDropped ? 'drop-table' : 'truncate', table, related, rows: null }];
  });
  return [...rowLosses('delete', committing, written), ...rowLosses('update', committing, written), ...whole];
}

function groupByFile(versions: readonly Written[]): Map<number, Written[]> {
  const byFile = new Map<number, Written[]>();
  for (const version of versions.toSorted((a, b) => a.order - b.order)) {
    // The new copy of a mapped catalog has its OID for a file number.
    const file = version.file || version.oid;
    const same = byFile.get(file) ?? [];
    same.push(version);
    byFile.set(file, same);
  }
  return byFile;
}

/** A table gets a new file in three ways. A rewrite first fills it under another OID, and a move changes the tablespace. */
function isTruncated(versions: readonly Relation[], written: ReadonlyMap<number, readonly Written[]>): boolean {
  return versions.slice(1).some(({ oid, file, tablespace }, index) => {
    const previous = versions[index] as Relation;
    // The new copy is born with its OID for a file number, and ends with the table's old file.
    const isRewrite = written.get(file)?.some((copy) => copy.rewrites === oid && copy.oid === file);
    return file !== previous.file && tablespace === previous.tablespace && !isRewrite;
  });
}

/** The partitions of one table count together, under the nearest table that they all belong to. */
function rowLosses(
  kind: 'delete' | 'update',
  { tallies, rows, mappedFiles }: Committing,
  written: ReadonlyMap<number, readonly Written[]>,
): Loss[] {
  const counts = new Map<number, number>();
  const unknown = new Map<number, number>();
  for (const { tablespace, file, order, deleted, updated } of tallies) {
    const count = kind === 'delete' ? deleted : updated;
    if (count === 0 || mappedFiles.has(file)) continue;
    const own = written.get(file);
    const oid = rows.oidOfFile(tablespace, file) ?? (own?.findLast((one) => one.order <= order) ?? own?.[0])?.oid;
    if (oid === undefined) unknown.set(file, (unknown.get(file) ?? 0) + count);
    else counts.set(oid, (counts.get(oid) ?? 0) + count);
  }
  const families = new Map<number, { shared: NamedTable[]; related: NamedTable[]; rows: number }>();
  for (const [oid, count] of [...counts].sort(([a], [b]) => a - b)) {
    const ancestry = rows.ancestry(oid);
    const root = ancestry.at(-1);
    if (!root) continue;
    const family = families.get(root.oid) ?? { shared: ancestry, related: [], rows: 0 };
    family.shared = family.shared.filter((table) => ancestry.some((one) => one.oid === table.oid));
    family.related.push(...ancestry);
    family.rows += count;
    families.set(root.oid, family);
  }
  return [
    ...[...families.values()].map(({ shared, ...family }) => ({ kind, table: shared[0] as NamedTable, ...family })),
    ...[...unknown].map(([file, count]) => ({ kind, table: file, related: [], rows: count })),
  ];
}
