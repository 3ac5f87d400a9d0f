// What the recovered server says of its relations.
import { FIRST_USER_OID } from '../../postgres/file-classes.js';
import type { Client } from './client.js';
import { LARGE_OBJECT_OIDS } from './needs.js';
import type { Request } from './options.js';
import { type Catalog, DUMPED_KINDS, isWholeDatabase, type Relation } from './selection.js';

/** The database's own could make any name mean something else. */
export const OWN_SEARCH_PATH = 'SET search_path = pg_catalog;\n';

export interface ServerCatalog extends Catalog {
  readonly oid: number;
  /** In which its names and rows are given to us. */
  readonly encoding: string;
  readonly isConverted: boolean;
  readonly unlogged: readonly number[];
}

export function readCatalog(client: Client): Promise<ServerCatalog> {
  return client.ask(`
    SELECT pg_catalog.current_schemas(false) AS path \\gset
    ${OWN_SEARCH_PATH}
    WITH schemas AS (
      SELECT oid, nspname, array_position(:'path'::name[], nspname) AS place FROM pg_namespace
      WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
    ), parents AS (
      SELECT inhrelid AS oid, array_agg(inhparent::int8 ORDER BY inhseqno) AS parents FROM pg_inherits GROUP BY 1
    ), relations AS (
      SELECT c.oid::int8, nspname AS schema, relname AS name, relkind AS kind, coalesce(parents, '{}') AS parents,
        coalesce(place = min(place) OVER (PARTITION BY relname), false) AS "isVisible"
      FROM pg_class c JOIN schemas s ON s.oid = relnamespace LEFT JOIN parents p ON p.oid = c.oid
      WHERE relkind = ANY ('{${DUMPED_KINDS}}') ORDER BY 2, 3
    )
    SELECT json_build_object(
      'oid', (SELECT oid::int8 FROM pg_database WHERE datname = current_database()),
      'encoding', pg_client_encoding(), 'isConverted', pg_client_encoding() <> getdatabaseencoding(),
      'schemas', ARRAY(SELECT nspname FROM schemas), 'relations', ARRAY(SELECT r FROM relations r),
      'unlogged', ARRAY(SELECT oid::int8 FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'));`);
}

/** The number of every file that a dump of `relations` may read. */
export function readFilenodes(client: Client, relations: readonly Relation[], request: Request): Promise<number[]> {
  const oids = relations.filter(({ kind }) => kind === 'r').map(({ oid }) => oid);
  return client.ask(`${OWN_SEARCH_PATH}
    WITH tables AS (SELECT oid, reltoastrelid FROM pg_class WHERE oid IN (SELECT unnest('{${oids}}'::oid[]))), needed AS (
      SELECT oid FROM tables UNION SELECT reltoastrelid FROM tables
      UNION SELECT indexrelid FROM pg_index JOIN tables ON indrelid = reltoastrelid
      UNION SELECT indexrelid FROM pg_index JOIN tables ON indrelid = oid WHERE ${request.needsIndexes}
      UNION SELECT oid FROM pg_class WHERE ${isWholeDatabase(request)} OR relkind = 'S'
        OR (oid < ${FIRST_USER_OID} AND (${request.needsLargeObjects} OR oid NOT IN (${LARGE_OBJECT_OIDS})))
    )
    SELECT to_json(ARRAY(
      SELECT filenode::int8 FROM needed JOIN pg_class USING (oid), pg_relation_filenode(oid) AS filenode
      WHERE filenode IS NOT NULL AND NOT relisshared));`);
}
