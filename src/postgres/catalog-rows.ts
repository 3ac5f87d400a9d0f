// The columns of the catalogs that give tables their names. Each of these rows begins with the OID that it is about.
import { decodePath } from '../common/paths.js';
import { FIRST_USER_OID } from './file-classes.js';
import type { VersionFacts } from './versions.js';

export const PG_CLASS = 1259;
export const PG_DATABASE = 1262;
export const PG_INHERITS = 2611;
export const PG_NAMESPACE = 2615;

const NAME = { at: 4, endAt: 68 };
const CLASS = {
  namespaceAt: 68,
  fileAt: 88,
  tablespaceAt: 92,
  toastBeforeKind: 7,
  persistenceBeforeKind: 1,
  rewriteAfterKind: 13,
};
const DATABASE_ENCODING_AT = 72;
const INHERITS = { parentAt: 4, sequenceAt: 8, bytes: 12 };

/** A row of pg_class. */
export interface Relation {
  readonly oid: number;
  readonly namespace: number;
  /** 0 if it has none, or if the relation map has it. */
  readonly file: number;
  /** 0 for that of its database. */
  readonly tablespace: number;
  /** If it is the new copy that VACUUM FULL, CLUSTER or ALTER TABLE fills: the relation whose place it will take. */
  readonly rewrites: number;
  /** `relkind`. */
  readonly kind: string;
  /** 0 if it has no TOAST table. */
  readonly toast: number;
  /** A plain or partitioned table that somebody made to last. */
  readonly isUserTable: boolean;
}

/** Whether it has all the columns that are read here. Of a table's parents only the first counts. */
export function isUsableRow(catalog: number, row: Buffer, facts: VersionFacts): boolean {
  if (catalog === PG_INHERITS) return row.length >= INHERITS.bytes && row.readUInt32LE(INHERITS.sequenceAt) === 1;
  return row.length >= (catalog === PG_CLASS ? facts.relationKindAt + CLASS.rewriteAfterKind + 4 : NAME.endAt);
}

export function oidIn(row: Buffer): number {
  return row.readUInt32LE(0);
}

/** For pg_class, pg_namespace and pg_database. */
export function nameIn(row: Buffer): string {
  const name = row.subarray(NAME.at, NAME.endAt);
  return decodePath(name.subarray(0, name.indexOf(0)));
}

/** For pg_database. */
export function encodingIn(row: Buffer): number {
  return row.readUInt32LE(DATABASE_ENCODING_AT);
}

/** For pg_inherits. */
export function parentIn(row: Buffer): number {
  return row.readUInt32LE(INHERITS.parentAt);
}

export function relationIn(row: Buffer, { relationKindAt: kindAt }: VersionFacts): Relation {
  const oid = oidIn(row);
  const rewrites = row.readUInt32LE(kindAt + CLASS.rewriteAfterKind);
  const kind = String.fromCharCode(row.readUInt8(kindAt));
  const isTemporary = String.fromCharCode(row.readUInt8(kindAt - CLASS.persistenceBeforeKind)) === 't';
  return {
    oid,
    namespace: row.readUInt32LE(CLASS.namespaceAt),
    file: row.readUInt32LE(CLASS.fileAt),
    tablespace: row.readUInt32LE(CLASS.tablespaceAt),
    rewrites,
    kind,
    toast: row.readUInt32LE(kindAt - CLASS.toastBeforeKind),
    isUserTable: 'rp'.includes(kind) && !isTemporary && rewrites === 0 && oid >= FIRST_USER_OID,
  };
}
