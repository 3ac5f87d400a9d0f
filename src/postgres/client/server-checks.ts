import { BackupError } from '../../common/errors.js';
import type { DataDirectory } from '../data-directory.js';
import type { Postmaster } from '../postmaster-pid.js';
import { factsOf } from '../versions.js';
import type { Session } from './session.js';

type ServerFacts = {
  readonly systemId: string;
  readonly isStandby: boolean;
  readonly port: number;
  readonly walLevel: string;
  /** Null for a role that may not read it. */
  readonly dataDirectory: string | null;
  readonly archiveMode: string;
};

export interface CheckedServer {
  readonly role: 'primary' | 'standby';
  /** False for a primary that archives: whether it needs a slot depends on where its WAL goes. */
  readonly needsSlot: boolean;
}

/** Refuses a server that is not this directory's. */
export async function identifyServer(
  session: Session,
  cluster: DataDirectory,
  postmaster: Postmaster,
): Promise<ServerFacts> {
  const server = await session.queryRow<ServerFacts>(`
    SELECT system_identifier::text AS "systemId", pg_is_in_recovery() AS "isStandby",
      current_setting('port')::int AS port, current_setting('wal_level') AS "walLevel",
      CASE WHEN pg_has_role('pg_read_all_settings', 'USAGE') THEN current_setting('data_directory') END AS "dataDirectory",
      current_setting('archive_mode') AS "archiveMode"
    FROM pg_control_system()`);
  const difference = differenceBetween(server, cluster, postmaster);
  if (difference) throw wrongServer(cluster.dir, difference);
  return server;
}

/** Refuses, before anything is changed, a server that is not this directory's or that cannot be backed up. */
export async function checkServer(
  session: Session,
  cluster: DataDirectory,
  postmaster: Postmaster,
): Promise<CheckedServer> {
  const server = await identifyServer(session, cluster, postmaster);
  if (server.walLevel === 'minimal') {
    throw new BackupError('POSTGRES_SETTING', 'cannot back up a running server whose wal_level is minimal', {
      hint: 'set wal_level = replica and restart, or stop the server first; earlier backups cannot be recovered past a spell at minimal',
    });
  }
  const needsSlot = server.isStandby || server.archiveMode === 'off';
  await checkPrivileges(session, cluster.version, { needsSlot });
  return { role: server.isStandby ? 'standby' : 'primary', needsSlot };
}

export function wrongServer(dir: string, why: string): BackupError {
  return new BackupError('WRONG_SERVER', `the server that answered does not run on ${dir}: ${why}`, {
    hint: "check --dbname, PGHOST and PGPORT, and that this is the server's live data directory and not a copy",
  });
}

// Standbys and clones share the system identifier, so that alone proves nothing.
function differenceBetween(server: ServerFacts, { control }: DataDirectory, postmaster: Postmaster): string | null {
  // SQL has no unsigned integers: identifiers made after 2038 come back negative.
  const systemId = BigInt.asUintN(64, BigInt(server.systemId)).toString();
  if (systemId !== control.systemId)
    return `its system identifier is ${systemId}, and the directory's is ${control.systemId}`;
  if (server.isStandby === (control.state === 'in production')) {
    return `it is a ${server.isStandby ? 'standby' : 'primary'}, and the directory is ${control.state}`;
  }
  if (server.port !== postmaster.port) return `its port is ${server.port}, and postmaster.pid says ${postmaster.port}`;
  if (server.dataDirectory !== null && server.dataDirectory !== postmaster.dataDirectory) {
    return `its data directory is ${server.dataDirectory}`;
  }
  return null;
}

/** Names everything that the role lacks in one error. */
export async function checkPrivileges(
  session: Session,
  version: number,
  { needsSlot }: { readonly needsSlot: boolean },
): Promise<void> {
  const denied = await session.query<{ signature: string }>(
    `SELECT signature FROM unnest($1::text[]) AS signature WHERE NOT has_function_privilege(signature, 'EXECUTE')`,
    [factsOf(version).backupFunctions.signatures],
  );
  const { quotedRole, canReadSettings, canReplicate } = await session.queryRow<{
    quotedRole: string;
    canReadSettings: boolean;
    canReplicate: boolean;
  }>(`
    SELECT quote_ident(rolname) AS "quotedRole", pg_has_role('pg_read_all_settings', 'USAGE') AS "canReadSettings",
      rolsuper OR rolreplication AS "canReplicate"
    FROM pg_roles WHERE rolname = current_user`);
  const grants = denied.map(({ signature }) => `GRANT EXECUTE ON FUNCTION ${signature} TO ${quotedRole};`);
  if (!canReadSettings) grants.push(`GRANT pg_read_all_settings TO ${quotedRole};`);
  if (needsSlot && !canReplicate) grants.push(`ALTER ROLE ${quotedRole} REPLICATION;`);
  if (grants.length === 0) return;
  throw new BackupError('POSTGRES_PRIVILEGE', `the role ${quotedRole} lacks the privileges to take a backup`, {
    hint: `connect as a superuser, or have one run this in the same database: ${grants.join(' ')}`,
  });
}
