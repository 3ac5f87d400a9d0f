import { join } from 'node:path';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { MIB } from '../../report/units.js';
import { dataFiles, totalBytes } from '../../support/files.js';
import { measureCommand } from '../../support/process-tree.js';
import type { Store } from '../../support/stores.js';
import { directBackupCommand } from '../push/contenders.js';

/** What a backup of an idle server leaves to replay is nothing at all, so a few updates follow it. */
const UPDATES = 'UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid <= 2000';

export interface Place {
  readonly store: Store & { distance: { readonly bytesSent: number } };
  readonly workDir: string;
}

/** Of a running server, with a little WAL in the archive after it. Returns the cluster's size. */
export async function backUp(dir: string, place: Place): Promise<number> {
  const settings = { autovacuum: 'off', archive_mode: 'on' };
  const server = await PostgresServer.start(dir, { scratch: place.workDir, settings });
  await measureCommand(directBackupCommand(place, ['push', dir, '--pace', 'off']));
  await server.sql(UPDATES);
  const [{ last = '' } = {}] = await server.sql('SELECT pg_walfile_name(pg_switch_wal()) AS last');
  const waiting = await server.sql(
    "SELECT left(name, 24) AS name FROM pg_ls_archive_statusdir() WHERE name ~ '^.{24}\\.ready' ORDER BY 1",
  );
  if (!waiting.some(({ name }) => name === last)) throw new Error(`${last} does not wait to be archived`);
  for (const { name } of waiting)
    await measureCommand(directBackupCommand(place, ['wal-push', join(dir, 'pg_wal', name)]));
  await server.stop('immediate');
  await server.remove();
  return totalBytes(await dataFiles(dir)) / MIB;
}
