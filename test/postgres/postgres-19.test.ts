import { appendFile, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { valueIn, waitUntil } from '../operations/push/scenario.js';
import { note } from '../recovery/story.js';
import { beginStory } from '../server/story.js';
import { POSTGRES_VERSIONS, startClusterAt } from '../support/cluster.js';
import { writeFiles } from './config-files.js';

describe.each(POSTGRES_VERSIONS.filter((version) => version >= 19))('what is new in PostgreSQL %i', (version) => {
  test('a backup during REPACK CONCURRENTLY, with multixacts and logical decoding on demand, restores and drills', async () => {
    const settings = { summarize_wal: 'on', max_replication_slots: 1 };
    const { cluster, backUp, ship, recover, drill } = await beginStory(version, { settings, templates: true });
    await cluster.sql('ALTER TABLE notes ADD PRIMARY KEY (id)');
    await note(cluster, 'a');
    await backUp();
    await cluster.sql("BEGIN; SELECT FROM notes FOR SHARE; SAVEPOINT s; UPDATE notes SET note = 'b'; COMMIT");
    const reader = await cluster.connect();
    await reader.query('BEGIN; TABLE notes');
    const repack = cluster.sql('REPACK (CONCURRENTLY) notes');
    await waitUntil(cluster, "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'notes'::regclass AND NOT granted");
    expect(await valueIn(cluster, "current_setting('effective_wal_level')")).toBe('logical');
    expect(await valueIn(cluster, 'SELECT count(*)::int FROM pg_replication_slots')).toBe(1);

    expect(await backUp()).toMatchObject({ changes: { method: 'wal' } });

    await reader.end();
    await repack;
    await note(cluster, 'c');
    await ship();
    const { notes, server, warnings } = await recover();
    expect(notes).toEqual(['b', 'c']);
    expect(warnings).toEqual([expect.stringContaining('ARCHIVING IS OFF')]);
    expect(await valueIn(server, "current_setting('wal_level')")).toBe('replica');
    expect(await valueIn(server, "current_setting('max_locks_per_transaction')")).toBe('128');
    expect(await drill()).toMatchObject({ ok: true, amcheck: 'passed' });
  });

  test('a pg_hosts.conf from outside the data directory comes back, and its missing keys are named', async () => {
    const { cluster, backUp, restoreTo } = await beginStory(version, { settings: { archive_mode: 'off' } });
    const etc = await cluster.ownedDir();
    const entry = `db.example.com ${etc}/db.crt "${etc}/db key" "" "echo secret"\n`;
    await writeFiles(etc, { 'sni.conf': 'include more.conf\n', 'more.conf': entry, 'db.crt': '', 'db key': '' });
    const configure = (text: string) => appendFile(join(cluster.dir, 'postgresql.conf'), text);
    await cluster.stop();
    await configure(`hosts_file = '${etc}/sni.conf'\nssl_sni = on\n`);
    await cluster.start();
    const running = await backUp();
    await cluster.stop();
    await configure("ssl = on\nssl_cert_file = ''\nssl_key_file = ''\n");
    await backUp();
    for (const name of ['sni.conf', 'more.conf', 'db key']) await rm(join(etc, name));

    const [ofRunning, ofStopped] = [await restoreTo({ backup: running.id }), await restoreTo()];

    for (const { dir } of [ofRunning, ofStopped])
      expect(await readFile(join(dir, 'pg_hosts.conf'), 'utf8')).toContain(entry);
    expect(ofRunning.warnings).toEqual([]);
    expect(ofStopped.warnings).toEqual([expect.stringContaining(`will not start until ${etc}/db key exists`)]);
    const server = await startClusterAt(ofRunning.dir);
    expect(await valueIn(server, "current_setting('hosts_file')")).toBe(join(ofRunning.dir, 'pg_hosts.conf'));
  });
});
