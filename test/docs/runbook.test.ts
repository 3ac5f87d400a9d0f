import { existsSync } from 'node:fs';
import { readdir, readFile, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { afterAll, expect, test, vi } from 'vitest';
import { readSeal } from '../../src/postgres/config/seal.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';
import { type Host, newHost, substitute } from './host.js';
import { commandsOf, readPage } from './markdown.js';

const PATIENCE = { timeout: 60_000, interval: 50 };
const STORIES = 2;
const EXAMPLE_TIME = '2026-10-18 02:30:00+00';
const EXAMPLE_BACKUP = '20261018T0100';
const EXAMPLE_PRIMARY = 'host=db1 user=replicator';

// debian.test.ts follows that one.
const commands = commandsOf(readPage('docs/runbook.md')).filter(({ section }) => section !== 'A Debian host is lost');
const followed = new Set<string>();
let storiesTold = 0;

afterAll(() => {
  // Unless some stories were filtered out or failed, a section that none followed is untested.
  if (storiesTold < STORIES) return;
  expect(commands.filter(({ section }) => !followed.has(section))).toEqual([]);
});

test('the runbook gets a table back, rewinds the cluster, rebuilds its standby and survives the loss of the host', async () => {
  const { primary, anotherHost, follow, shared } = await archivingSite();
  const standby = await anotherHost();
  await standby.shell(`direct-backup restore data --standby --repo ${shared}/backups`);
  await standby.shell('pg_ctl start -D data -l server.log');
  await order(primary, 2);
  const beforeMistake = { [EXAMPLE_TIME]: await primary.sql('SELECT clock_timestamp()') };
  const [xid] = (await primary.sql('WITH gone AS (DELETE FROM orders) SELECT pg_current_xact_id()')).split('\n');

  await follow(primary, 'Get a table back', { 90412: xid, shop: 'postgres' });
  expect(await readFile(join(primary.root, 'orders.sql'), 'utf8')).toContain('FROM stdin;\n1\n2\n\\.');
  expect(await ordersOn(primary)).toBe('');

  await follow(primary, 'Rewind the whole cluster', beforeMistake);
  await follow(primary, 'After the restore');
  expect(await ordersOn(primary)).toBe('1,2');

  await follow(standby, 'Rebuild a standby', { [EXAMPLE_PRIMARY]: `host=${shared} port=${primary.port}` });
  await order(primary, 3);
  await vi.waitFor(async () => expect(await ordersOn(standby)).toBe('1,2,3'), PATIENCE);
  expect(await standby.sql('SELECT pg_is_in_recovery()')).toBe('t');

  await archive(primary);
  await Promise.all([standby.crash(), primary.crash()]);
  const replacement = await anotherHost();
  await follow(replacement, 'The host is lost');
  await follow(replacement, 'After the restore');
  expect(await ordersOn(replacement)).toBe('1,2,3');
  expect(await replacement.sql('SHOW archive_mode')).toBe('on');
  expect(await readSeal(join(standby.root, 'data'))).toBeNull();

  await order(replacement, 4);
  await archive(replacement);
  await replacement.crash();
  const hurried = await anotherHost();
  await follow(hurried, 'Back in service at once');
  expect(await ordersOn(hurried)).toBe('1,2,3,4');
  expect(await hurried.sql('SHOW archive_mode')).toBe('on');
  storiesTold++;
});

test('the runbook gets past a damaged backup and a gap in the WAL, and resumes a restore', async () => {
  const { primary, anotherHost, follow, shared, firstBackup } = await archivingSite();
  const repo = join(shared, 'backups');
  const soundPacks = await filesIn(join(repo, 'data'));
  await order(primary, 2);
  await primary.shell(`direct-backup push data --repo ${repo}`);
  for (const pack of await filesIn(join(repo, 'data'))) if (!soundPacks.includes(pack)) await rm(pack);
  await order(primary, 3);
  await archive(primary);

  const fromOlder = await anotherHost();
  await follow(fromOlder, 'A damaged backup', { [EXAMPLE_BACKUP]: firstBackup });
  expect(await recoveredOrdersOn(fromOlder)).toBe('1,2,3');

  await follow(primary, 'Damage, while the server runs');

  const resumed = await anotherHost();
  const crawling = `direct-backup restore data --repo ${repo} --max-read-iops 1 --max-read-rate 100kB/s`;
  await resumed.shell(
    `${crawling} & until [ -d data/base ] || ! kill -0 $!; do sleep 0.05; done; kill $!; wait $!`,
    143,
  );
  expect(existsSync(join(resumed.root, 'data/global/pg_control'))).toBe(false);
  await follow(resumed, 'Resume a restore');
  expect(await recoveredOrdersOn(resumed)).toBe('1,2,3');

  const segments = [];
  for (const id of [4, 5, 6]) {
    await order(primary, id);
    segments.push(await archive(primary));
  }
  await primary.crash();
  await rm((await filesIn(join(repo, 'wal'))).find((path) => basename(path) === segments[1]));
  const beforeGap = await anotherHost();
  await follow(beforeGap, 'A gap in the WAL');
  await follow(beforeGap, 'After the restore');
  expect(await ordersOn(beforeGap)).toBe('1,2,3,4');
  storiesTold++;
});

/** A primary that archives to a repository, with one backup that holds order 1. */
async function archivingSite() {
  const shared = await makeOwnedScratch('mnt', await tempDir());
  const repo = join(shared, 'backups');
  let port = 6000;
  const anotherHost = () => newHost(shared, port++);
  const primary = await anotherHost();
  await primary.shell(`direct-backup init --repo ${repo}`);
  await primary.startCluster(['archive_mode = on', `archive_command = 'direct-backup wal-push --repo ${repo} %p'`]);
  await primary.sql('CREATE TABLE orders AS SELECT 1 AS id');
  const { id: firstBackup } = JSON.parse(await primary.shell(`direct-backup push data --repo ${repo} --json`));

  /** Runs every command of a section, each after those of "Before you start". A comment gives an exit code but 0. */
  async function follow(host: Host, section: string, examples = {}) {
    const replacements = { ...examples, '/pg/': `${host.root}/`, 's3://backups/main': repo, 'sleep 1': 'sleep 0.1' };
    const prelude = commandsIn('Before you start');
    const script = (text: string) => substitute([...prelude, text].join('\n'), replacements);
    let interrupt = async () => '';
    for (const text of commandsIn(section)) {
      if (text.startsWith('pg_ctl start')) await interrupt();
      if (text.startsWith('direct-backup serve'))
        interrupt = await host.inAnotherShell(script(`exec ${text}`), text.includes('--fill') ? 'has ended' : 'psql');
      else await host.shell(script(text), Number(/# exits (\d+)/.exec(text)?.[1] ?? 0));
    }
    await interrupt();
  }
  return { primary, anotherHost, follow, shared, firstBackup };
}

function commandsIn(section: string) {
  const texts = commands.filter((command) => command.section === section).map(({ text }) => text);
  expect(texts, section).not.toEqual([]);
  followed.add(section);
  return texts;
}

function order(host: Host, id: number) {
  return host.sql(`INSERT INTO orders VALUES (${id})`);
}

function ordersOn(host: Host) {
  return host.sql("SELECT string_agg(id::text, ',' ORDER BY id) FROM orders");
}

async function recoveredOrdersOn(host: Host) {
  await vi.waitFor(async () => expect(await host.sql('SELECT pg_is_in_recovery()')).toBe('f'), PATIENCE);
  return ordersOn(host);
}

/** Closes the current segment, waits until it is archived, and returns its name. */
async function archive(host: Host) {
  const name = await host.sql('SELECT pg_walfile_name(pg_switch_wal() - 1)');
  const done = join(host.root, 'data/pg_wal/archive_status', `${name}.done`);
  await vi.waitFor(() => expect(existsSync(done), done).toBe(true), PATIENCE);
  return name;
}

async function filesIn(dir: string) {
  const entries = await readdir(dir, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}
