// A cluster's superusers, from the file of pg_authid.
import { readSharedCatalog } from './shared-catalog.js';

const PG_AUTHID_OID = 1260;
const ROLE = { nameAt: 4, isSuperuserAt: 68, canLogInAt: 72 };

/** Those that may log in. Some may have been renamed, changed or dropped since. */
export async function likelySuperusers(dir: string): Promise<string[]> {
  const names = (await readSharedCatalog(dir, PG_AUTHID_OID)).flatMap((row) =>
    row?.[ROLE.isSuperuserAt] && row[ROLE.canLogInAt]
      ? row.toString('utf8', ROLE.nameAt, row.indexOf(0, ROLE.nameAt))
      : [],
  );
  return [...new Set(names)];
}
