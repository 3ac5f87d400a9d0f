// From what the user typed to relations. The same rules are applied to the backup's catalogs and to the server's.
import { closest, distance } from 'fastest-levenshtein';
import { BackupError, usageError } from '../../common/errors.js';
import { shellWord } from '../../common/text.js';
import { formatName, type NamePattern, parsePattern } from '../../postgres/sql-names.js';

export interface Selection {
  readonly tables: readonly NamePattern[];
  readonly schemas: readonly NamePattern[];
}

export interface Relation {
  readonly oid: number;
  readonly schema: string;
  readonly name: string;
  /** `relkind`. */
  readonly kind: string;
  /** Its name alone finds it, under the database's search_path. */
  readonly isVisible: boolean;
  /** What it inherits from, or is a partition of. */
  readonly parents: readonly number[];
}

/** Without PostgreSQL's own, and with only the kinds of relation that pg_dump's --table takes. */
export interface Catalog {
  readonly schemas: readonly string[];
  readonly relations: readonly Relation[];
}

export const DUMPED_KINDS = ['r', 'p', 'S', 'v', 'm', 'f'];

export function parseSelection(tables: readonly string[], schemas: readonly string[]): Selection {
  if (tables.length > 0 && schemas.length > 0)
    throw usageError(
      '--table and --schema cannot go together',
      'for a table of one schema, write --table SCHEMA.TABLE',
    );
  return {
    tables: tables.map((text) => parsePattern(text, 'table')),
    schemas: schemas.map((text) => parsePattern(text, 'schema')),
  };
}

export function isWholeDatabase({ tables, schemas }: Selection): boolean {
  return tables.length + schemas.length === 0;
}

export function selectSchemas(catalog: Catalog, { schemas }: Selection): string[] {
  return catalog.schemas.filter((schema) => schemas.some(({ name }) => name.test(schema)));
}

export function selectRelations(catalog: Catalog, selection: Selection): Relation[] {
  const { relations } = catalog;
  if (isWholeDatabase(selection)) return [...relations];
  const schemas = new Set(selectSchemas(catalog, selection));
  const named = new Set(selection.tables.flatMap((pattern) => meantBy(catalog, pattern)));
  return [...withDescendants(catalog, named), ...relations.filter(({ schema }) => schemas.has(schema))];
}

export function withDescendants({ relations }: Catalog, roots: Iterable<Relation>): Set<Relation> {
  const children = new Map<number, Relation[]>();
  for (const relation of relations)
    for (const parent of relation.parents)
      (children.get(parent) ?? children.set(parent, []).get(parent))?.push(relation);
  const found = new Set(roots);
  for (const { oid } of found) for (const child of children.get(oid) ?? []) found.add(child);
  return found;
}

/** Refuses a name that finds nothing, or that could mean several tables. */
export function checkSelection(
  catalog: Catalog,
  selection: Selection,
  where: string,
  warn: (text: string) => void,
): void {
  const notFound = (what: string, { text }: NamePattern, known: readonly string[]): BackupError => {
    const folded = known.map((one) => one.toLowerCase().replaceAll('"', ''));
    const typed = text.toLowerCase().replaceAll('"', '');
    const nearest = closest(typed, folded) ?? '';
    const meant = distance(typed, nearest) <= typed.length / 3 ? known[folded.indexOf(nearest)] : undefined;
    return new BackupError('TABLE_NOT_FOUND', `there is no ${what} ${text} ${where}`, {
      hint: `if it was dropped, choose an earlier target, which \`direct-backup events\` shows${meant ? `; the nearest name is ${shellWord(meant)}` : ''}`,
    });
  };
  for (const pattern of selection.schemas) {
    if (!catalog.schemas.some((schema) => pattern.name.test(schema)))
      throw notFound(
        'schema',
        pattern,
        catalog.schemas.map((schema) => formatName(schema)),
      );
  }
  for (const pattern of selection.tables) {
    const [meant, all] = [meantBy(catalog, pattern), matching(catalog, pattern)];
    if (meant.length === 0) {
      const known = catalog.relations.map((one) => (pattern.schema ? nameOf(one) : formatName(one.name)));
      throw notFound('table', pattern, known);
    }
    if (pattern.hasWildcard || all.length === 1) continue;
    const names = all.slice(0, 10).map(nameOf).join(', ');
    if (meant.length > 1) throw usageError(`${pattern.text} could be any of ${names}`, 'put its schema before it');
    warn(`of ${names}, the search_path makes ${pattern.text} mean ${meant.map(nameOf).join()}`);
  }
}

export function nameOf({ schema, name }: Relation): string {
  return formatName(schema, name);
}

function meantBy(catalog: Catalog, pattern: NamePattern): Relation[] {
  const all = matching(catalog, pattern);
  const visible = all.filter(({ isVisible }) => isVisible);
  return pattern.schema === null && visible.length > 0 ? visible : all;
}

function matching({ relations }: Catalog, { schema, name }: NamePattern): Relation[] {
  return relations.filter((one) => name.test(one.name) && (schema?.test(one.schema) ?? true));
}
