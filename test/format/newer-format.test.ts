import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { beforeAll, expect, test } from 'vitest';
import * as library from '../../src/index.js';
import { withChecksum } from '../../src/repository/format/json.js';
import { newPath } from '../operations/push/scenario.js';
import { MARKER } from '../repository/keys/story.js';
import { runCli } from '../support/cli.js';
import { digestOf } from './contents.js';
import { CLUSTER, copyOfFixture, EXPECTED, KINDS, readFixture, recorded, restoreRecorded } from './fixture.js';
import { checksum } from './reader/checksums.js';
import { objectsIn } from './reader/repository.js';

const { id, source } = recorded('stopped');
const SEGMENT = Object.keys(EXPECTED.wal).findLast((name) => name.length === 24);

/** A stopped cluster with an archived segment in its pg_wal, and a repository that has one of its backups. */
let dir: string, sound: string;
beforeAll(async () => {
  const options = await copyOfFixture('plain');
  sound = options.repo;
  dir = await restoreRecorded(options, recorded('stopped'), { toBackupEnd: true, keepArchiving: true });
  await library.walFetch({ ...options, dir, name: SEGMENT, path: `pg_wal/${SEGMENT}` });
});

const reported = (text: string) => {
  if (/cannot read/.test(text)) throw Object.assign(new Error(text), { code: 'FORMAT_UNSUPPORTED', hint: 'upgrade' });
};
const COMMANDS = {
  init: library.init,
  push: (options) => library.push({ ...options, dir, repos: [options.repo] }),
  restore: (options) => restoreRecorded(options, recorded('incremental')),
  list: library.list,
  verify: (options) => library.verify({ ...options, source }),
  drill: (options) => library.drill({ ...options, source }),
  prune: (options) => library.prune({ ...options, source, keepLast: 1 }),
  pin: (options) => library.pin({ ...options, backup: id }),
  unpin: (options) => library.unpin({ ...options, backup: recorded('full').id }),
  copy: async (options) => library.copy({ ...options, source, to: await newPath(), toKeyFile: 'none' }),
  'copy to': ({ repo, keyFile }) => library.copy({ repo: sound, to: repo, toKeyFile: keyFile }),
  export: (options) =>
    library.exportBackup({
      ...options,
      source,
      backup: recorded('incremental').id,
      output: new Writable({ write: (_, __, done) => done() }),
    }),
  'key add': (options) => library.keyAdd({ ...options, newPassphrase: 'another' }),
  'key list': library.keyList,
  'key remove': (options) => library.keyRemove({ ...options, id: '0123456789abcdef' }),
  'wal-push': (options) => library.walPush({ ...options, dir, repos: [options.repo], path: `pg_wal/${SEGMENT}` }),
  'wal-fetch': async (options) => library.walFetch({ ...options, dir, name: SEGMENT, path: await newPath() }),
  'wal-fetch of an absent file': async (options) =>
    library.walFetch({ ...options, dir, name: '00000009.history', path: await newPath() }),
  // These two tell of a repository's failure in their result.
  status: async (options) => reported(JSON.stringify(await library.status({ ...options, source }))),
  doctor: async (options) => reported(JSON.stringify(await library.doctor({ ...options, dir, repos: [options.repo] }))),
};

/** Runs each command, which must name `feature` and leave all the objects that `matter` as they are. */
async function expectRefused(options, commands: string[], feature: string, matter = /./) {
  const stored = () =>
    [...objectsIn(options.repo)].filter(([name]) => matter.test(name)).map(([name, bytes]) => name + digestOf(bytes));
  const before = stored();
  for (const command of commands) {
    const error = await COMMANDS[command](options).catch((thrown) => thrown);
    expect.soft(error, command).toMatchObject({
      code: 'FORMAT_UNSUPPORTED',
      message: expect.stringContaining(`uses ${feature}, which this release cannot read`),
      hint: expect.stringContaining('upgrade'),
    });
    expect.soft(String(error?.message), command).not.toMatch(/is damaged/);
    expect(stored(), command).toEqual(before);
  }
}

/** A copy of the plain fixture, in which `change` has been at each of the cluster's objects in `folder`. */
async function withChanged(folder: string, change: (name: string, object: Buffer) => void) {
  const [options, repository] = [await copyOfFixture('plain'), readFixture('plain')];
  for (const name of repository.names(`${folder}/${CLUSTER}/`)) {
    change(name, repository.objects.get(name));
    writeFileSync(join(options.repo, name), repository.objects.get(name));
  }
  return options;
}

const inHeader = (at: number, value: number) => (name: string, object: Buffer) => {
  object[at] = value;
  checksum(object.subarray(0, 24), name, 0).copy(object, 24, 0, 8);
};
const inFrames = (codec: number) => (name: string, object: Buffer) => {
  for (let at = 32, end = 0; at < object.length; at = end + 16) {
    end = at + 12 + object.readUInt32LE(at);
    object[at + 8] = codec;
    checksum(object.subarray(at, end), name, at).copy(object, end);
  }
};

test.each([
  [KINDS[0], 'format 2', { format: 2, with: 'other fields' }],
  [KINDS[1], 'a cipher', { format: 1, cipher: 'xchacha20-poly1305' }],
])(
  'every command refuses the %s fixture once its marker has %s, and changes nothing',
  async (kind, feature, marker) => {
    const options = await copyOfFixture(kind);
    writeFileSync(join(options.repo, MARKER), withChecksum(marker));
    // A plain file that is sound and of format 1 is delivered without a request for the marker.
    const commands = Object.keys(COMMANDS).filter((command) => kind !== 'plain' || command !== 'wal-fetch');
    await expectRefused(options, commands, feature);
  },
);

const READERS = {
  backups: ['push', 'restore', 'list', 'verify', 'drill', 'prune', 'copy', 'export', 'status'],
  wal: ['wal-push', 'wal-fetch', 'restore', 'list', 'verify', 'copy', 'export', 'status'],
  meta: ['push', 'restore', 'verify', 'copy', 'export'],
  data: ['restore', 'verify', 'copy', 'export'],
};
/** A job has announced itself by the time that it reads an object. */
const ALL_BUT_JOBS = /^(?!jobs\/)/;

test.each([
  ['backups', 'format 2', inHeader(4, 2), READERS.backups],
  ['backups', 'cipher 2', inHeader(5, 2), ['list', 'prune']],
  ['backups', 'codec 4', inFrames(4), ['list', 'prune']],
  ['wal', 'format 2', inHeader(4, 2), READERS.wal],
  ['wal', 'codec 4', inFrames(4), ['wal-push', 'wal-fetch', 'verify']],
  ['meta', 'codec 4', inFrames(4), READERS.meta],
  ['data', 'codec 4', inFrames(4), READERS.data],
  ['data', 'format 2', inHeader(4, 2), ['verify', 'copy']],
])('objects in %s with %s are refused, and neither marked nor deleted', async (folder, feature, change, commands) => {
  await expectRefused(await withChanged(folder, change), commands, feature, ALL_BUT_JOBS);
});

test('a later number under a checksum that fails is damage', async () => {
  const options = await withChanged('wal', (_, object) => object.fill(2, 4, 5));
  await expect(COMMANDS['wal-fetch'](options)).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
});

test('a repository of newer objects that has lost its marker does not get one of format 1', async () => {
  const options = await withChanged('backups', inHeader(4, 2));
  rmSync(join(options.repo, MARKER));
  await expectRefused(options, ['init'], 'format 2');
});

test('wal-fetch exits 126 for a newer file, and for one that a newer repository seems to lack', async () => {
  const { repo } = await withChanged('wal', inHeader(4, 2));
  const path = await newPath();
  const fetch = (name: string) => runCli(['wal-fetch', '--repo', repo, '--prefetch', '0', name, path], { cwd: dir });
  const refusal = { status: 126, stderr: expect.stringMatching(/uses format 2.*\nhint: upgrade direct-backup/) };
  expect(await fetch(SEGMENT)).toMatchObject(refusal);
  writeFileSync(join(repo, MARKER), withChecksum({ format: 2 }));
  expect(await fetch('00000009.history')).toMatchObject(refusal);
  expect(existsSync(path)).toBe(false);
});
