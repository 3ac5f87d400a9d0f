// `--into`: the rows go into plain new tables, in one transaction. No default, constraint, index or trigger comes along,
// since any of those could refer to what is live there.
import { buffer } from 'node:stream/consumers';
import { BackupError, usageError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { parseConninfo } from '../../postgres/client/conninfo.js';
import { FIRST_USER_OID } from '../../postgres/file-classes.js';
import { readPostmaster } from '../../postgres/postmaster-pid.js';
import { quoteName } from '../../postgres/sql-names.js';
import type { Programs } from '../../server/programs.js';
import type { Recovered } from './attempt.js';
import { Client, ClientFailure } from './client.js';
import { EXTRACT, type Request } from './options.js';
import { nameOf, type Relation, withDescendants } from './selection.js';
import { OWN_SEARCH_PATH } from './survey.js';

const NAME_BYTES_MAX = 63;
/** A value's text means the same on both sides, and neither gives up on a long statement. */
const SETTINGS = `${OWN_SEARCH_PATH}SELECT count(set_config(name, value, false)) AS settings FROM (VALUES
  ('datestyle', 'ISO'), ('intervalstyle', 'postgres'), ('extra_float_digits', '3'), ('xmloption', 'content'),
  ('lc_monetary', 'C'), ('array_nulls', 'on'), ('row_security', 'off'), ('statement_timeout', '0'),
  ('transaction_timeout', '0'), ('idle_in_transaction_session_timeout', '0')
) AS s (name, value) WHERE current_setting(name, true) IS NOT NULL \\gset\n`;
/** A type is missing or out of reach, or no longer takes a value. */
const TYPE_FAULTS = /^(22|23|42704|3F000|42P01|42883|42501)/;

/** The database that is to get the rows. */
export interface LiveDatabase {
  readonly client: Client;
  readonly name: string;
  readonly schemas: readonly string[];
  readonly isReadOnly: boolean;
  readonly mayCreate: boolean;
  readonly publishesAll: boolean;
}

/** What `into` has made. */
export interface Loaded {
  readonly database: string;
  readonly schema: string;
  /** `from` is the table in the backup, with its partitions. */
  readonly tables: readonly { readonly name: string; readonly from: string; readonly rows: number }[];
}

interface Column {
  readonly name: string;
  readonly type: string;
  /** Every database has it, and its values refer to nothing. */
  readonly isPlain: boolean;
}

interface NewTable {
  readonly relation: Relation;
  readonly name: string;
  readonly columns: readonly Column[];
  /** Where its rows are. */
  readonly leaves: readonly Relation[];
}

/** What `into` leaves unsaid is the server of `dir`, and the database that is extracted. */
export async function reachLive(
  job: Job,
  programs: Programs,
  { into, dir, database }: { readonly into: string; readonly dir: string | undefined; readonly database: string },
): Promise<LiveDatabase> {
  const known = parseConninfo(into, process.env);
  const { host, port } = (dir !== undefined && !known.host && !known.hostaddr && (await readPostmaster(dir))) || {};
  const conninfo = {
    ...(host && { host, port: String(port) }),
    ...known,
    dbname: parseConninfo(into, {}).dbname ?? database,
  };
  const client = new Client(programs, conninfo, process.env, job.signal);
  const live = await client
    .ask<Omit<LiveDatabase, 'client'>>(`${OWN_SEARCH_PATH}SELECT json_build_object(
      'name', current_database(), 'schemas', ARRAY(SELECT nspname FROM pg_namespace WHERE nspname LIKE 'extract%'),
      'isReadOnly', current_setting('transaction_read_only')::bool,
      'mayCreate', has_database_privilege(current_database(), 'CREATE'),
      'publishesAll', EXISTS (SELECT FROM pg_publication WHERE puballtables));`)
    .catch(
      refused(
        'cannot be reached',
        'create it first if it is gone; check its host, port and user, and put a password in ~/.pgpass',
      ),
    );
  if (live.isReadOnly) throw usageError(`the database ${live.name} of --into is read-only`, 'name one on the primary');
  if (!live.mayCreate) {
    throw new BackupError('POSTGRES_PRIVILEGE', `the role of --into may not create a schema in ${live.name}`, {
      hint: "connect as the database's owner, or grant CREATE on it",
    });
  }
  return { ...live, client };
}

export async function load(job: Job, recovered: Recovered, request: Request, live: LiveDatabase): Promise<Loaded> {
  const tables = await planTables(job, recovered, request);
  const schema = unused(
    `extract_${recovered.reachesTime.slice(0, 19).replace(/[-:]/g, '').replace('T', '_')}`,
    live.schemas,
  );
  if (live.publishesAll)
    job.warn(
      `${live.name} publishes all its tables, so the new ones are UNLOGGED to spare its subscribers; a crash empties them`,
    );
  const run = (asText: boolean): Promise<Buffer> =>
    buffer(live.client.psql([], script(recovered, live, { schema, tables, asText })));
  const said = await run(false)
    .catch((error: unknown) => {
      const isOfType = error instanceof ClientFailure && TYPE_FAULTS.test(error.sqlState ?? '');
      if (!isOfType || tables.every(({ columns }) => columns.every(({ isPlain }) => isPlain))) throw error;
      job.warn(`columns whose types are not built in are of type text, because ${live.name} said: ${error.message}`);
      return run(true);
    })
    .catch(refused('did not get the rows, and is as it was', 'mend that, or use --output'));
  const rows = [...said.toString().matchAll(/^COPY (\d+)$/gm)].map(([, count]) => Number(count));
  const made = tables.map(({ name, relation }, index) => ({
    name,
    from: nameOf(relation),
    rows: rows[index] as number,
  }));
  return { database: live.name, schema, tables: made };
}

async function planTables(
  { warn }: Job,
  { client, catalog, relations }: Recovered,
  request: Request,
): Promise<NewTable[]> {
  const partitioned = new Set(relations.filter(({ kind }) => kind === 'p').map(({ oid }) => oid));
  const tops = relations.filter(
    ({ kind, parents }) => 'rp'.includes(kind) && !parents.some((oid) => partitioned.has(oid)),
  );
  if (tops.length === 0) throw usageError('none of that is a table with rows of its own', 'use --output for it');
  for (const other of relations.filter(
    ({ kind }) => kind === 'f' || (request.tables.length > 0 && !'rp'.includes(kind)),
  ))
    warn(`${nameOf(other)} is not a table with rows of its own, and is left out`);
  // The planner would open their indexes, which were not fetched.
  const columns = await client.ask<Record<number, Column[]> | null>(`${OWN_SEARCH_PATH}
    UPDATE pg_index SET indisvalid = false WHERE indrelid IN (SELECT unnest('{${relations.map(({ oid }) => oid)}}'::oid[]));
    SELECT json_object_agg(attrelid, columns) FROM (
      SELECT attrelid, json_agg(json_build_object('name', attname, 'type', type,
        'isPlain', atttypid < ${FIRST_USER_OID} AND type !~ '^(reg|aclitem)') ORDER BY attnum) AS columns
      FROM pg_attribute, format_type(atttypid, atttypmod) AS type
      WHERE attrelid IN (SELECT unnest('{${tops.map(({ oid }) => oid)}}'::oid[])) AND attnum > 0 AND NOT attisdropped GROUP BY 1) AS t;`);
  const shared = new Set(
    tops
      .map(({ name }) => name)
      .sort()
      .filter((name, index, all) => name === all[index + 1]),
  );
  const names: string[] = [];
  return tops.map((relation) => {
    names.push(unused(shared.has(relation.name) ? `${relation.schema}_${relation.name}` : relation.name, names));
    const leaves =
      relation.kind === 'p' ? [...withDescendants(catalog, [relation])].filter(({ kind }) => kind === 'r') : [relation];
    return { relation, name: names.at(-1) as string, columns: columns?.[relation.oid] ?? [], leaves };
  });
}

/** If it breaks off, psql reaches no COMMIT. */
async function* script(
  { client, catalog }: Recovered,
  { publishesAll }: LiveDatabase,
  {
    schema,
    tables,
    asText,
  }: { readonly schema: string; readonly tables: readonly NewTable[]; readonly asText: boolean },
): AsyncGenerator<Buffer> {
  // The database's default privileges would show the rows to roles that may never have seen them.
  yield encodePath(`\\encoding ${catalog.encoding}\n${SETTINGS}BEGIN;\nCREATE SCHEMA ${schema};
    SELECT format('REVOKE ALL ON SCHEMA ${schema} FROM %s', coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
    FROM pg_namespace, aclexplode(nspacl) WHERE nspname = '${schema}' AND grantee <> nspowner \\gexec\n`);
  const placeOf = new Map(tables.map(({ relation, name }) => [relation.oid, quoteName(schema, name)]));
  for (const { relation, columns, leaves } of tables) {
    const place = placeOf.get(relation.oid);
    const definitions = columns.map(
      ({ name, type, isPlain }) => `${quoteName(name)} ${asText && !isPlain ? 'text' : type}`,
    );
    yield encodePath(
      `CREATE ${publishesAll ? 'UNLOGGED ' : ''}TABLE ${place} (${definitions});\nCOPY ${place} FROM STDIN;\n`,
    );
    const list = columns.map(({ name }) => quoteName(name));
    const copies = leaves.map(
      (leaf) => `COPY (SELECT ${list} FROM ONLY ${quoteName(leaf.schema, leaf.name)}) TO STDOUT;\n`,
    );
    try {
      yield* client.script(SETTINGS + copies.join(''));
    } catch (error) {
      if (!(error instanceof ClientFailure)) throw error;
      throw EXTRACT.unavailable(
        `the recovered ${nameOf(relation)} cannot be read: ${error.message}`,
        'nothing was loaded; run it again',
      );
    }
    yield encodePath(`\\.\nANALYZE ${place};\n`);
  }
  for (const { relation } of tables) {
    for (const parent of relation.parents.filter((oid) => placeOf.has(oid)))
      yield encodePath(`ALTER TABLE ${placeOf.get(relation.oid)} INHERIT ${placeOf.get(parent)};\n`);
  }
  yield Buffer.from('COMMIT;\n');
}

function unused(wanted: string, taken: readonly string[]): string {
  for (let number = 1; ; number++) {
    const [letters, suffix] = [[...wanted], number > 1 ? `_${number}` : ''];
    while (Buffer.byteLength(letters.join('') + suffix) > NAME_BYTES_MAX) letters.pop();
    const name = letters.join('') + suffix;
    if (!taken.includes(name)) return name;
  }
}

function refused(what: string, hint: string): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof ClientFailure)) throw error;
    throw new BackupError('POSTGRES_FAILED', `the database of --into ${what}: ${error.message}`, {
      hint,
      cause: error,
    });
  };
}
