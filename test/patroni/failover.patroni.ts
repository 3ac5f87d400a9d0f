import { appendFile, realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { shellWord } from '../../src/common/text.js';
import { formatSetting } from '../../src/postgres/config/syntax.js';
import { execWords } from '../operations/setup/scenario.js';
import { CLIENT_VERSIONS, DEFAULT_VERSION } from '../support/cluster.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { s3Bucket } from '../support/s3.js';
import { PATRONI_VERSIONS } from '../support/servers/patroni-tools.js';
import type { Node } from './node.js';
import { archive, awaitOrders, newSite, order, restoredOrders, switchWal } from './scenario.js';

// In Debian's layout before PostgreSQL 15, Patroni runs restore_command itself. Otherwise pg_rewind does.
const LAYOUTS = [
  { patroni: PATRONI_VERSIONS[0], postgres: CLIENT_VERSIONS[0], configApart: true },
  { patroni: PATRONI_VERSIONS[1], postgres: DEFAULT_VERSION, configApart: false },
];

test.each(LAYOUTS)(
  'Patroni $patroni with PostgreSQL $postgres fails over in a store outage, leaves no gap and rewinds the old leader',
  async ({ patroni, ...layout }) => {
    const store = await startFaultProxy(await s3Bucket());
    const site = await newSite(patroni, { ...layout, repo: store.url, disksApart: true });
    const flags = '--source main --if-role prefer-standby --checkpoint fast --timeout 4min --wal-dir wal';
    const first = await site.setUp(await site.host('db1'), flags);
    await site.found(first);
    await site.cli(first, 'push data --source main');

    const second = await site.setUp(await site.host('db2'), flags);
    await second.start();
    await second.becomes('replica');
    expect(second.log()).toContain('replica has been created using direct_backup');
    expect(await realpath(join(second.dir, 'pg_wal'))).toBe(join(second.root, 'wal'));
    expect(await second.sql('SHOW log_directory')).toBe(join(second.root, 'logs'));
    expect(await Promise.all([first, second].map(runPushJob))).toEqual([
      expect.stringMatching(/^Skipped/),
      expect.stringMatching(/^Backup \S+ \(/),
    ]);

    await first.sql('CHECKPOINT');
    const lastCommonCheckpoint = await archive(first);
    store.rule = () => 'reset';
    for (const id of [2, 3]) await order(first, id).then(() => switchWal(first));
    await order(first, 4);
    await awaitOrders(second, '1,2,3,4');
    // This commit reaches neither the replica nor the archive.
    await first.shell(`kill -STOP ${await first.sql('SELECT pid FROM pg_stat_replication')}`);
    await order(first, -1);
    await first.sql('CHECKPOINT');
    await first.crash();
    await second.becomes('primary');
    expect(second.log()).toContain('wal-fetch gave up on');
    expect(second.log()).not.toMatch(/FATAL.*could not restore file/);
    await order(second, 5);

    store.rule = () => undefined;
    await archive(second);
    expect(await restoredOrders(site, second)).toBe('1,2,3,4,5');
    expect(await runPushJob(second)).toMatch(/^Backup \S+ \(/);

    // As a checkpoint could have recycled it.
    await rm(join(first.dir, 'pg_wal', lastCommonCheckpoint));
    if (patroni !== PATRONI_VERSIONS[0]) {
      // This release gives a former leader no restore_command; the page says what to do.
      const { restore_command } = parse(await first.unit('-patroni.yml')).postgresql.recovery_conf;
      await appendFile(join(first.dir, 'postgresql.base.conf'), formatSetting('restore_command', restore_command));
    }
    await first.start();
    await first.becomes('replica');
    await awaitOrders(first, '1,2,3,4,5');
    expect(first.log()).toContain('pg_rewind exit code=0');
    expect(first.log()).not.toContain('Failed to archive');
    expect(await site.cli(second, 'verify')).toMatchObject({ ok: true });
    // Patroni has archived the old leader's last segment by now.
    expect(await restoredOrders(site, second)).toBe('1,2,3,4,5');
  },
);

async function runPushJob(node: Node) {
  return node.shell(
    execWords(await node.unit('-push.service'))
      .map(shellWord)
      .join(' '),
  );
}
