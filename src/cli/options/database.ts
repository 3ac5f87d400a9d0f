import { formatConninfo, parseConninfo } from '../../postgres/client/conninfo.js';
import type { Settings } from './options.js';
import type { Flags } from './settings.js';

/** A `dbname` from a file or the environment says how backups log in, and its database is not one to look at. */
export function typedDatabase({ dbname }: Settings, flags: Flags): string | undefined {
  if (dbname === undefined || flags.dbname !== undefined) return dbname;
  const { dbname: _, ...others } = parseConninfo(dbname, {});
  return formatConninfo(others) || undefined;
}

/** A value of --dbname that names this database. */
export function dbnameFor(database: string): string {
  return /^\w[\w-]*$/.test(database) ? database : formatConninfo({ dbname: database });
}
