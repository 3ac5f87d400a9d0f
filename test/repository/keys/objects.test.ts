import { spawn } from 'node:child_process';
import { createSecretKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { FrameCodec } from '../../../src/codec/frame-codec.js';
import { push, restore, verify, walFetch, walPush } from '../../../src/index.js';
import { decodeObject } from '../../../src/repository/format/whole-object.js';
import { expectRestores, namesIn, writePages } from '../../operations/push/incremental/story.js';
import { newPath } from '../../operations/push/scenario.js';
import { archivingCluster } from '../../operations/wal-push/scenario.js';
import { atPack } from '../../support/at-pack.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { successOf } from '../../support/servers/processes.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';
import { framesIn, inPlain, unlock } from './frames.js';
import { cloneOf, encrypted } from './story.js';

const flip = (data: Buffer, at: number) => Buffer.from(data).fill(data[at] ^ 1, at, at + 1);
const HARMS = {
  'a flipped bit': ({ data }) => flip(data, data.length - 20),
  'a changed frame header': ({ data }) => flip(data, 32 + 8),
  'a cut between frames': ({ data, frames }) => data.subarray(0, frames.at(-1).offset),
  'frames in another order': ({ data, frames }) =>
    Buffer.concat([data.subarray(0, 32), ...frames.toReversed().map(({ stored }) => stored)]),
  'a swap with another': ({ other }) => other,
  'its plain form': ({ name, data, master }) => inPlain(name, data, master, 0),
  'plain frames under an encrypted header': ({ name, data, master }) => inPlain(name, data, master, 1),
};

let base: MemoryStorage, keyFile: string, master: Buffer, backup: string, clusterDir: string;
const records = new Map<string, Buffer>();

beforeAll(async () => {
  ({ repo: base, keyFile } = await encrypted());
  ({ master } = unlock(base, readFileSync(keyFile)));
  const put = base.put.bind(base);
  base.put = (name, data, options) => {
    if (name.startsWith('jobs/')) records.set(name, Buffer.from(data));
    return put(name, data, options);
  };
  const dir = await treeOf({ a: noise(2 * MIB, 1), b: noise(9000, 2) });
  ({ id: backup } = await push({ dir, repos: [base], keyFile, readers: 1 }));
  await push({ dir, repos: [base], keyFile, readers: 1, full: true });
  const { cluster, finishSegments } = await archivingCluster();
  clusterDir = cluster.dir;
  for (const name of (await finishSegments(2)).slice(0, 2)) {
    await walPush({ dir: clusterDir, path: `pg_wal/${name}`, repos: [base], keyFile });
  }
});

function harmed(objects: [string, Buffer][], harm) {
  const framesOf = ([name, data]) => framesIn(name, data, master);
  const victim = objects.find((object) => framesOf(object).length > 1) ?? objects[0];
  const [name, data] = victim;
  const [, other] = objects.findLast((object) => object !== victim);
  return { name, data: harm({ name, data, other, master, frames: framesOf(victim) }) };
}

describe.each(['backups/', 'meta/', 'data/', 'wal/'])('under %s', (prefix) => {
  test.each(Object.entries(HARMS))('%s is named by verify, and is never restored', async (_, harm) => {
    const repo = cloneOf(base);
    const { name, data } = harmed(
      namesIn(repo, prefix).map((one) => [one, repo.objects.get(one).data]),
      harm,
    );
    repo.objects.get(name).data = data;
    const options = { repo, keyFile, readers: 1 };
    const read =
      prefix === 'wal/'
        ? walFetch({ ...options, dir: clusterDir, name: name.slice(-24), path: await newPath() })
        : restore({ ...options, dir: await newPath(), backup });
    await expect(read).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
    expect((await verify(options)).problems).toMatchObject([{ object: name }]);
  });
});

test("a job's record is encrypted too, and a changed one is not believed", () => {
  const decode = ({ name, data }, key = createSecretKey(master)) => [
    ...decodeObject(name, key, data, new FrameCodec(), MIB),
  ];
  const harm = (how) => harmed([...records], how);
  expect(JSON.parse(String(decode(harm(({ data }) => data))))).toMatchObject({ pid: process.pid });
  expect(decode(harm(HARMS['its plain form']), null)).toHaveLength(1);
  // It has one frame, and so no order.
  const { 'frames in another order': _, ...harms } = HARMS;
  for (const how of Object.values(harms)) expect(() => decode(harm(how))).toThrow('is damaged');
});

test('the specification is enough to get from a passphrase to a frame', async () => {
  const [repo, content] = [new MemoryStorage(), noise(5000)];
  await push({ dir: await treeOf({ content }), repos: [repo], passphrase: 'open sesame' });
  const opened = unlock(repo, Buffer.from('open sesame'));
  expect(opened.about).toEqual({ label: null, createdAt: expect.any(String) });
  const [name] = namesIn(repo, 'data/');
  expect(framesIn(name, repo.objects.get(name).data, opened.master)).toMatchObject([{ payload: content }]);
});

test('no key and nonce are used twice across workers, a resumed run and two hosts that start alike', async () => {
  const { repo, keyFile } = await encrypted();
  const { master } = unlock(repo, readFileSync(keyFile));
  const dir = await treeOf(Object.fromEntries([0, 1, 2, 3, 4, 5].map((n) => [`f${n}`, noise(16 * MIB)])));
  // Other hosts, each with a copy of the repository as it is now, and the same source and key.
  const script = `
    import { push } from './dist/index.js';
    import { BackupError } from './dist/common/errors.js';
    const [dir, keyFile, text] = process.argv.slice(1);
    const objects = new Map(JSON.parse(text).map(([name, data]) => [name, Buffer.from(data)]));
    const missing = () => Promise.reject(new BackupError('OBJECT_NOT_FOUND', 'missing', { hint: '' }));
    const storage = {
      url: 'other://host',
      get: async (name) => objects.get(name) ?? missing(),
      async *list(prefix) {
        for (const [name, { length }] of objects) if (name.startsWith(prefix)) yield { name, bytes: length, modifiedAt: new Date() };
      },
      async put(name, data) {
        objects.set(name, Buffer.from(data));
        console.log(name, Buffer.from(data).toString('hex'));
      },
      readInto: missing, prepare: async () => {}, delete: async () => {}, close: async () => {},
    };
    await push({ dir, repos: [storage], keyFile, readers: 2 });`;
  const args = [
    await treeOf({ a: 'a', b: 'b' }),
    keyFile,
    JSON.stringify([...repo.objects].map(([name, { data }]) => [name, String(data)])),
  ];
  const hosts = await Promise.all(
    [1, 2].map(() => successOf(spawn(process.execPath, ['--input-type=module', '-e', script, ...args]))),
  );

  const used: string[] = [];
  const note = (name: string, data: Buffer) => {
    if (name.startsWith('committed/')) expect(String(data)).toBe('committed\n');
    else used.push(...framesIn(name, data, master).map((frame) => frame.keyAndNonce));
  };
  for (const line of hosts.flatMap(({ stdout }) => stdout.trim().split('\n'))) {
    note(line.split(' ')[0], Buffer.from(line.split(' ')[1], 'hex'));
  }
  expect(used.length).toBeGreaterThan(12);
  const controller = new AbortController();
  const put = repo.put.bind(repo);
  repo.put = (name, data, options) => {
    note(name, Buffer.from(data));
    return put(name, data, options);
  };
  atPack(repo, 5, () => controller.abort());
  const options = { dir, repos: [repo], keyFile };
  await expect(push({ ...options, readers: 1, signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  writePages(dir, 'f0', [7], 'since');
  expect((await push({ ...options, readers: 3 })).bytesResumed).toBeGreaterThan(0);
  await expectRestores({ repo, keyFile }, 'latest', describeTree(dir));
  expect(used.length).toBeGreaterThan(110);
  expect(new Set(used).size).toBe(used.length);
});
