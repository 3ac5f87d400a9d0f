import { mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { encodeWalObject } from '../../../src/archive/object.js';
import { FrameCodec } from '../../../src/codec/frame-codec.js';
import { walkOrderOf } from '../../../src/common/paths.js';
import { Envelope } from '../../../src/repository/format/envelope.js';
import { walObjectName } from '../../../src/repository/format/layout.js';
import { framesOf } from '../../../src/repository/format/whole-object.js';
import { heldBytesOf, inTheirPlaces } from '../../../src/repository/spans/file-list-check.js';
import { sized } from '../../support/soak.js';
import { describeTree, MIB } from '../../support/trees.js';
import { directory, file, forge, link, MANIFEST, SOURCE, site, VERSION_NAME } from './forge.js';

const tablespaceAt = (location, name = VERSION_NAME) => ({
  cluster: { tablespaces: [{ oid: 5, location }] },
  tree: [directory('pg_tblspc'), directory('pg_tblspc/5'), directory(`pg_tblspc/5/${name}`)],
});

test.each(['restore', 'delta'])("a %s puts no tablespace among somebody else's files", async (use) => {
  for (const listOf of [tablespaceAt, (location) => ({ created: [{ oid: 5, location }] })]) {
    const { uses, outside, expectUntouched } = await site();
    await expect(uses[use](await forge(listOf(outside)))).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY' });
    expectUntouched();
  }
});

test('a delta restore leaves alone another cluster that shares a tablespace', async () => {
  const { uses, space } = await site();
  mkdirSync(join(space, 'PG_18_202504071'), { recursive: true });
  writeFileSync(join(space, 'PG_18_202504071/1259'), 'of a beta');
  const before = describeTree(space);
  const repo = await forge(tablespaceAt(space, 'PG_18_202504071'));
  await expect(uses.delta(repo)).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(describeTree(space)).toEqual(before);
});

test('a tablespace that WAL creates must have an absolute path', async () => {
  const repo = await forge({ created: [{ oid: 5, location: 'relative' }] });
  await expect((await site()).uses.restore(repo)).rejects.toMatchObject({
    code: 'OBJECT_DAMAGED',
    message: expect.stringContaining('no absolute path'),
  });
});

test("a delta restore does not write through a stranger's link in a linked pg_wal", async () => {
  const { uses, outside, space, earlier, expectUntouched } = await site();
  mkdirSync(join(space, 'archive_status'), { recursive: true });
  symlinkSync(outside, join(space, 'other'));
  symlinkSync(space, join(earlier, 'pg_wal'));
  const repo = await forge({ tree: [directory('pg_wal'), directory('pg_wal/other'), file('pg_wal/other/keep')] });
  await expect(uses.delta(repo)).rejects.toMatchObject({ message: expect.stringContaining('has that name') });
  expectUntouched();
});

test.each(['postgresql.conf', 'backup_manifest', 'global/pg_control.unfinished', 'direct-backup.unfinished'])(
  'nothing that a restore makes up is written through a link named %s',
  async (path) => {
    const { uses, outside, expectUntouched } = await site();
    const repo = await forge({ closing: [link(path, `${outside}/keep`)] });
    await expect(uses.restore(repo)).rejects.toMatchObject({ name: 'BackupError', code: 'IO_FAILED' });
    expectUntouched();
  },
);

test("a configuration path that climbs out does not bring this host's files into the cluster", async () => {
  const { uses, fresh, expectUntouched } = await site();
  const config = { configFile: '/../../outside/keep', hbaFile: '/original/data/../outside/keep', identFile: null };
  await uses.restore(await forge({ cluster: { config } }));
  for (const name of ['postgresql.conf', 'pg_hba.conf'])
    expect(readFileSync(join(fresh, name), 'utf8')).toContain('the backup lacks');
  expectUntouched();
});

test('a configuration that includes a long file thousands of times is cut short, with a warning', async () => {
  const { uses } = await site();
  const tree = [file('long.conf', '\n'.repeat(300_000)), file('postgresql.conf', "include 'long.conf'\n".repeat(5000))];
  const { warnings } = await uses.restore(await forge({ tree }));
  expect(warnings).toContainEqual(expect.stringContaining('has more than 500000 lines'));
});

test('a cluster gets no set-id bits, and survives a time that no date can hold', async () => {
  const { uses, fresh } = await site();
  const repo = await forge({ tree: [file('x', 'x', { mode: 0o6777, mtimeNs: `1${'0'.repeat(25)}` })] });
  await uses.restore(repo);
  await uses.export(repo);
  expect(statSync(join(fresh, 'x')).mode & 0o7777).toBe(0o700);
});

test('a delta restore changes nothing when the fault is in the last list', async () => {
  const { uses, earlier } = await site();
  await expect(uses.delta(await forge({ closing: [file('nowhere/x')] }))).rejects.toMatchObject({ object: MANIFEST });
  expect(readdirSync(join(earlier, 'global'))).toEqual(['1']);
});

test('verify finds a backup that uses a pack without listing it, which a prune would delete', async () => {
  const repo = await forge({ contents: (sound) => ({ ...sound, packs: { ...sound.packs, data: {} } }) });
  expect((await (await site()).uses.verify(repo)).problems).toMatchObject([{ object: MANIFEST }]);
});

test('verify names the first of the many segments that a backup claims to need', async () => {
  const repo = await forge({ cluster: { archivedUntilLsn: '10/0' } });
  expect((await (await site()).uses.verify(repo)).problems).toHaveLength(1000);
});

test.each([
  ['expands beyond 1 MiB', Buffer.alloc(2 * MIB), 'is no segment'],
  ['is no history', Buffer.from('nonsense\n'), 'is not a timeline history'],
])('verify finds a history file that %s', async (_, content, words) => {
  const [repo, name] = [await forge(), '00000002.history'];
  const object = walObjectName(SOURCE, 18, name);
  await repo.put(object, encodeWalObject(object, { name, content, summary: null }, new FrameCodec()).data);
  const { problems } = await (await site()).uses.verify(repo);
  expect(problems).toMatchObject([{ object, message: expect.stringContaining(words) }]);
});

test('an object of endless empty frames is refused', () => {
  const [envelope, object] = [Envelope.create('name', null), Buffer.alloc(MIB)];
  let at = envelope.header().copy(object);
  while (at < MIB / 2) at += envelope.writeFrame(object, at, Buffer.alloc(0), new FrameCodec());
  expect(() => [...framesOf('name', null, object)]).toThrow('more than 2048 frames');
});

test('a list of endless links is refused before a restore has to hold more than 1 GiB of them', async () => {
  const target = 'x'.repeat(8192);
  let count = 0;
  async function* endless() {
    yield { ...directory(''), spans: [] };
    for (;;) yield { ...link(String(1e9 + count), target), spans: [] };
  }
  const reading = async () => {
    for await (const _ of inTheirPlaces(endless(), MANIFEST, null)) count++;
  };
  await expect(reading()).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(count * target.length).toBeLessThan(2 ** 30);
});

test('files in the order of a walk count towards no limit', async () => {
  const entry = { type: 'file', path: 'base/1/1259', size: 0, spans: [] };
  expect([true, false].map((isCluster) => heldBytesOf(entry, entry.spans, isCluster))).toEqual([0, 0]);
  // The limit would stop at four million, were they counted.
  const files = sized({ slice: 20_000, soak: 5_000_000 });
  async function* walk() {
    yield { ...directory(''), spans: [] };
    for (let i = 0; i < files; i++) yield { ...entry, path: String(1e9 + i) };
  }
  let count = 0;
  for await (const _ of inTheirPlaces(walk(), MANIFEST, null)) count++;
  expect(count).toBe(files + 1);
});

test('that order is one of bytes, with a directory before its neighbours', () => {
  const keys = ['a', 'a/z', 'a.b', '\udc80', 'é', '\uffff', '🐘'].map(walkOrderOf);
  expect(keys.toSorted()).toEqual(keys);
});
