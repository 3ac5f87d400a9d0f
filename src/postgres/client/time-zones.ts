/** The settings that decide how a server shows times: to its clients, and in its log. */
export const ZONE_SETTINGS = ['timezone', 'log_timezone'] as const;

const SERVER_SQL = `SELECT setting AS zone,
    pg_catalog.has_table_privilege('pg_catalog.pg_db_role_setting', 'SELECT')::text AS sees_more
  FROM pg_catalog.pg_settings WHERE name IN ('TimeZone', 'log_timezone')`;
const DATABASES_AND_ROLES_SQL = `SELECT DISTINCT pg_catalog.substr(item, 10) AS zone
  FROM pg_catalog.pg_db_role_setting, pg_catalog.unnest(setconfig) AS item WHERE item ILIKE 'timezone=%' ORDER BY 1`;

/**
 * Every zone in which a running server shows times. Its configuration files lack those that come from its command
 * line, ALTER DATABASE and ALTER ROLE.
 */
export async function askTimeZones(query: (sql: string) => Promise<Record<string, unknown>[]>): Promise<string[]> {
  const server = await query(SERVER_SQL);
  const others = server[0]?.sees_more === 'true' ? await query(DATABASES_AND_ROLES_SQL) : [];
  return [...new Set([...server, ...others].map(({ zone }) => String(zone)))];
}
