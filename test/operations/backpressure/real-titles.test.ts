import pg from 'pg';
import { expect, test } from 'vitest';
import { Service } from '../../../src/operations/backpressure/cgroups/service.js';
import { cleanUpLater } from '../../support/cleanup.js';
import { spawnCli } from '../../support/cli.js';
import { POSTGRES_VERSIONS, startCluster } from '../../support/cluster.js';
import { tempDir } from '../../support/temp.js';

const PATIENCE = { timeout: 30_000, interval: 100 };

async function connect(cluster, options): Promise<number> {
  const client = new pg.Client({ host: cluster.socketDir, port: cluster.port, ssl: false, ...options });
  client.on('error', () => {});
  await client.connect();
  cleanUpLater(() => client.end());
  return (client as pg.Client & { processID: number }).processID;
}

async function opened(cluster, exemptUsers: string[] = []) {
  const service = await Service.open(cluster.dir, { exemptUsers });
  if (!service) throw new Error('the server was not found');
  const find = (pid: number) => service.processes().find((process) => process.pid === pid);
  return { service, find };
}

test.each(POSTGRES_VERSIONS)(
  "PostgreSQL %i's processes are told from clients that are named like them",
  async (version) => {
    const cluster = await startCluster({
      templates: true,
      version,
      settings: {
        cluster_name: 'a: checkpointer b',
        update_process_title: version % 2 === 0,
        logging_collector: true,
        archive_mode: true,
        archive_command: 'while [ -e postmaster.pid ]; do sleep 0.2; done; false',
      },
    });
    const users = ['background', 'archiver', 'checkpointer', 'walsender', 'autovacuum', 'on call', 'on'];
    await cluster.sql(users.map((user) => `CREATE ROLE "${user}" LOGIN;`).join(''));
    await cluster.sql('ALTER DATABASE template1 RENAME TO writer; SELECT pg_switch_wal()');
    const clients = await Promise.all(users.map((user) => connect(cluster, { user, database: 'writer' })));
    const sender = await connect(cluster, { user: cluster.user, database: 'writer', replication: 'database' });
    const { service, find } = await opened(cluster, ['on call']);

    expect(clients.map(find).map((client) => `${client?.role}: ${client?.group}`)).toEqual(
      users.map((user) => `client backend: ${user === 'on call' ? 'immune' : 'throttled'}`),
    );
    expect(find(sender)).toMatchObject({ role: 'walsender', group: 'immune' });
    const roles = (group: string) =>
      new Set(service.processes().flatMap((process) => (process.group === group ? process.role : [])));
    await expect
      .poll(() => [...roles('immune')], PATIENCE)
      .toEqual(
        expect.arrayContaining([
          ...['archiver', 'child of the archiver', 'checkpointer', 'background writer', 'walwriter'],
          version >= 19 ? 'syslogger' : 'logger',
          ...(version < 15 ? ['stats collector'] : []),
          ...(version >= 18 ? ['io worker'] : []),
        ]),
      );
    await expect
      .poll(() => [...roles('throttled')].sort(), PATIENCE)
      .toEqual(['autovacuum launcher', 'client backend', 'postmaster']);
  },
);

test.each(['a Unix socket', 'TCP'])(
  "a push's connection over %s is immune, and its user's others are not",
  async (kind) => {
    const cluster = await startCluster({ settings: { listen_addresses: '127.0.0.1' } });
    const host = kind === 'TCP' ? '127.0.0.1' : cluster.socketDir;
    const options = [`--repo=${await tempDir()}/repository`, `--dbname=${cluster.conninfo} host=${host}`];
    spawnCli(['push', cluster.dir, ...options, '--max-read-rate=200kB/s']);
    const { find } = await opened(cluster);
    const pushes = async () => {
      const rows = await cluster.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'direct-backup'");
      return rows.map(({ pid }) => find(pid));
    };
    await expect
      .poll(pushes, PATIENCE)
      .toMatchObject([{ group: 'immune', reason: expect.stringMatching(/from a backup/) }]);
    const other = await connect(cluster, { user: cluster.user, database: 'postgres', host });
    expect(find(other)?.group).toBe('throttled');
  },
);
