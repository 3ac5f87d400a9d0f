import { chownSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { archivingCluster } from '../../operations/wal-push/scenario.js';
import { SERVER_OWNER } from '../../support/servers/scratch.js';
import { noise } from '../../support/trees.js';
import { ownedRoot, Recording } from './recording.js';
import { repositoryRule } from './rules.js';

/** An empty disk for repositories, and a directory to back up. */
async function newDisk() {
  const [root, dir] = [await ownedRoot(), await ownedRoot()];
  const write = (name: string, content: Buffer | string) => {
    writeFileSync(join(dir, name), content, { mode: 0o600 });
    chownSync(join(dir, name), SERVER_OWNER.uid, SERVER_OWNER.gid);
    return join(dir, name);
  };
  write('file', noise(100_000));
  const repo = ['--repo', join(root, 'repo')];
  const keyFile = (name: string) => write(name, noise(32, name).toString('hex'));
  return { root, dir, repo, write, keyFile, disk: new Recording(root, repositoryRule) };
}

test('what init, push, pin, copy, prune and key report as done is durable, and was written in a safe order', async () => {
  const { root, dir, repo, write, keyFile, disk } = await newDisk();
  const keyed = [...repo, '--key-file', keyFile('first'), '--json'];
  await disk.run(['init', ...keyed]);
  const { id } = await disk.run(['push', dir, ...keyed]);
  write('file', noise(100_000, 'other'));
  await disk.run(['push', dir, ...keyed]);
  await disk.run(['pin', id, ...keyed]);
  await disk.run(['copy', ...keyed, '--to', join(root, 'copy'), '--to-key-file', 'none']);
  await disk.run(['unpin', id, ...keyed]);
  expect((await disk.run(['prune', ...keyed, '--keep-last', '1'])).packs).toBeGreaterThan(0);
  const added = await disk.run(['key', 'add', ...keyed, '--new-key-file', keyFile('second')]);
  await disk.run(['key', 'remove', added.id, ...keyed]);

  // The check itself notices a missing sync.
  const without = (pattern: RegExp) => disk.faultsWithout(({ path }) => pattern.test(path)).join('\n');
  expect(without(/\/data\/.*\.tmp$/)).toContain('was named before its contents were durable');
  expect(without(/\/meta\/[^/]+$/)).toContain('was not durable before a manifest');
  expect(without(/\/backups\/[^/]+$/)).toContain('was not durable before the deletion of a pack');
  expect(without(/\/keys\/[^/]+$/)).toContain('was not durable before the marker');
  expect(without(new RegExp(`^${root}$`))).toContain('was not durable before success');
});

test('the default repository is durable with the directories that were made for it', async () => {
  const { root, disk } = await newDisk();
  await disk.run(['init'], { env: { XDG_DATA_HOME: join(root, 'new/share') } });
});

test('WAL is durable before wal-push acknowledges it, also if a killed one stored it, and before a backup needs it', async () => {
  const { cluster, finishSegments } = await archivingCluster();
  const { repo, disk } = await newDisk();
  const walPush = (name: string) => ['wal-push', ...repo, `pg_wal/${name}`];
  const cwd = cluster.dir;
  await disk.run(['init', ...repo]);
  const [first, ...backlog] = await finishSegments(2);
  await disk.killAfter(`link ${first}`, walPush(first), { cwd });
  await disk.run(walPush(first), { cwd });
  const notes = disk.calls.filter(({ kind, path }) => kind === 'open' && /-archived\/\w+$/.test(path));
  expect(notes).toHaveLength(backlog.length);
  expect(String(disk.faultsWithout(({ path }) => /\/wal\/.*\/\w{16}$/.test(path)))).toContain('its acknowledgement');

  // Whoever fetches a segment goes on as if the archive had it, and so does a push that reads its start.
  const last = String((await finishSegments(1)).at(-1));
  await disk.killAfter(`link ${last}`, walPush(last), { cwd });
  await disk.run(['wal-fetch', ...repo, last, join(await ownedRoot(), 'fetched')], { cwd });
  await disk.run(['push', cluster.dir, ...repo, '--dbname', cluster.conninfo]);
});

describe('a command relies on nothing that a killed one left unsynced', () => {
  test.for(['mkdir /repo', 'link direct-backup.json'])('init, after %s', async (call) => {
    const { repo, disk } = await newDisk();
    await disk.killAfter(call, ['init', ...repo]);
    await disk.run(['init', ...repo]);
  });

  test('copy, after a pack and after a manifest', async () => {
    const { root, dir, repo, disk } = await newDisk();
    await disk.run(['push', dir, ...repo]);
    const copy = ['copy', ...repo, '--to', join(root, 'copy')];
    await disk.killAfter('link /copy/data/', copy);
    await disk.killAfter('link /copy/backups/', copy);
    await disk.run(copy);
  });

  test('prune, after a manifest has come and after one has gone', async () => {
    const { dir, repo, write, disk } = await newDisk();
    await disk.run(['push', dir, ...repo]);
    write('file', noise(100_000, 'other'));
    await disk.killAfter('link /backups/', ['push', dir, ...repo]);
    const prune = ['prune', ...repo, '--keep-last', '1', '--json'];
    await disk.killAfter('unlink /backups/', prune);
    expect((await disk.run(prune)).packs).toBeGreaterThan(0);
  });

  test('pin', async () => {
    const { dir, repo, disk } = await newDisk();
    await disk.run(['push', dir, ...repo]);
    await disk.killAfter('link /pinned/', ['pin', 'latest', ...repo]);
    await disk.run(['pin', 'latest', ...repo]);
  });

  test('key add, and key remove, which leaves no copy of the key under a temporary name', async () => {
    const { root, repo, keyFile, disk } = await newDisk();
    const keyed = [...repo, '--key-file', keyFile('first'), '--json'];
    const add = ['key', 'add', ...keyed, '--new-key-file', keyFile('second')];
    await disk.run(['init', ...keyed]);
    await disk.killAfter('link /keys/', add);
    await disk.run(['key', 'remove', (await disk.run(add)).id, ...keyed]);
    const [ring] = readdirSync(join(root, 'repo/keys'));
    expect(readdirSync(join(root, 'repo/keys', ring))).toHaveLength(1);
  });
});
