import { createHash } from 'node:crypto';
import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { copy, keyList, list, pin, prune, push, status, verify, walFetch } from '../../src/index.js';
import { expectNumbers, newPath, waitUntil } from '../operations/push/scenario.js';
import { notesIn } from '../recovery/story.js';
import { keyFileOf } from '../repository/keys/story.js';
import { POSTGRES_VERSIONS, startClusterAt } from '../support/cluster.js';
import { contentsOfBackup, contentsOnDisk, digestOf } from './contents.js';
import {
  CLUSTER,
  copyOfFixture,
  EXPECTED,
  FIXTURES,
  KINDS,
  readFixture,
  recorded,
  restoreRecorded,
} from './fixture.js';
import { joinSections } from './reader/envelope.js';
import { entriesOf } from './reader/files.js';
import { objectsIn, Repository } from './reader/repository.js';

/** A restore adapts or drops these. */
const ADAPTED = /^(postgresql(\.auto)?\.conf|pg_hba\.conf|tablespace_map)$/;
/** A stopped cluster's are changed by its move to a new timeline. */
const BRANCHED = /^(global\/pg_control$|pg_wal\/(archive_status\/)?[0-9A-F]{24})/;
const IDS = EXPECTED.backups.map(({ id }) => id);

async function expectRestores(options: object, backup) {
  const dir = await restoreRecorded(
    options,
    backup,
    backup.source === CLUSTER ? { toBackupEnd: true, noRecover: true } : {},
  );
  const kept = Object.entries<string>(backup.contents)
    .filter(([path]) => !ADAPTED.test(path) && !(backup.title === 'stopped' && BRANCHED.test(path)))
    // A cluster's files become private.
    .map(([path, content]) => [path, backup.source === CLUSTER ? content.replace(/^644/, '600') : content]);
  const paths = kept.map(([path]) => path);
  expect(contentsOnDisk(dir, paths), backup.title).toEqual(Object.fromEntries(kept));
  return dir;
}

// If this fails, put the fixtures back: they stand for the repositories that users have.
test('the fixtures of format 1 are the bytes that the first release wrote', () => {
  const digest = createHash('sha256');
  for (const [name, bytes] of objectsIn(FIXTURES)) digest.update(`${name} ${bytes.length}\n`).update(bytes);
  expect(digest.digest('hex')).toBe('487672aa9eca828e6b39459deef0ac38a965d6a6f25e161c6f278bee6cbcc555');
});

describe.each(KINDS)('the %s fixture', (kind) => {
  // One is opened long before it was made and one long after, so that today's date decides nothing.
  beforeEach(() => {
    vi.useFakeTimers({ toFake: ['Date'], now: new Date(kind === 'plain' ? '2020' : '2060'), shouldAdvanceTime: true });
    return () => vi.useRealTimers();
  });

  test('has every kind of object, codec and layer', () => {
    const repository = readFixture(kind);
    const distinct = (values: unknown[]) => [...new Set(values)].sort().join(' ');
    const folders = repository.names('').map((name) => name.split('/')[0]);
    const keys = kind === 'plain' ? '' : 'keys ';
    expect(distinct(folders)).toBe(
      `backups damaged data direct-backup.json drills jobs ${keys}meta pinned trimmed wal`,
    );
    const records = repository.names('jobs/').map((name) => /\/([a-z]+)[^/]*$/.exec(name)[1]);
    expect(distinct(records)).toBe('beat commit done end note start');

    const frames = repository.names('data/').flatMap((name) => repository.frames(name));
    expect(distinct(frames.map(({ codec }) => codec))).toBe('0 1 2 3');
    const transformed = frames.filter(({ codec }) => codec === 3).map(({ payload }) => joinSections(payload));
    expect(distinct(transformed.map((pages) => pages[pages.readUInt32LE(pages.length - 4)]))).toBe('1 2');

    const entries = repository.backups().flatMap((backup) => entriesOf(repository, backup));
    const spans = entries.flatMap((entry) => entry.spans);
    expect(distinct(entries.map(({ type }) => type))).toBe('directory file symlink');
    expect(entries.some((entry) => entry.spans.length > 1)).toBe(true);
    expect(spans.some(({ layers }) => layers.length > 1)).toBe(true);
    expect(spans.some(({ layers }) => layers[0].extents.some((extent) => typeof extent === 'number'))).toBe(true);
    const wal = repository.wal(CLUSTER);
    expect(wal.map(({ name }) => name)).toContain('00000002.history');
    expect(wal.some(({ about }) => about.summary?.head)).toBe(true);
  });

  test('holds what was recorded, according to the independent reader', () => {
    const repository = readFixture(kind);
    const backups = repository.backups().map((backup) => [backup.summary.id, contentsOfBackup(repository, backup)]);
    expect(backups).toEqual(EXPECTED.backups.map(({ id, contents }) => [id, contents]));
    const wal = repository.wal(CLUSTER).map(({ name, bytes }) => [name, digestOf(bytes)]);
    expect(Object.fromEntries(wal)).toEqual(EXPECTED.wal);
  });

  test('is listed, verified and restored, and gives its WAL', async () => {
    const options = await copyOfFixture(kind);
    const { backups, gaps, warnings } = await list(options);
    expect({ ids: backups.map(({ id }) => id), gaps, warnings }).toEqual({ ids: IDS, gaps: [], warnings: [] });
    expect(backups[0].pinned).toBe(true);
    expect(await verify(options)).toMatchObject({ ok: true, walFiles: Object.keys(EXPECTED.wal).length });
    expect((await status({ ...options, source: CLUSTER })).repos[0].sources).toMatchObject([
      { lastDrill: { backup: recorded('stopped').id } },
    ]);

    const dirs = [];
    for (const backup of EXPECTED.backups) dirs.push(await expectRestores(options, backup));
    for (const [name, digest] of Object.entries(EXPECTED.wal)) {
      const path = await newPath();
      await walFetch({ ...options, dir: dirs[0], name, path });
      expect(digestOf(readFileSync(path)), name).toBe(digest);
    }
  });

  test('takes an incremental, is pruned, and is copied to the other kind', async () => {
    // A new backup that seemed to be the oldest would make prune keep more.
    vi.setSystemTime('2061');
    const options = await copyOfFixture(kind);
    const stopped = recorded('stopped');
    const dir = await expectRestores(options, stopped);
    appendFileSync(join(dir, 'pg_ident.conf'), '# changed\n');
    const pushed = await push({ ...options, dir, repos: [options.repo] });
    expect(pushed).toMatchObject({ kind: 'incremental', parent: stopped.id, healing: { spans: 0 } });
    expect(pushed.bytesStored).toBeLessThan(100_000);

    await pin({ ...options, backup: stopped.id });
    const { removed } = await prune({ ...options, keepLast: 1 });
    // The older backup of the directory stays, because the newer uses the pack that is marked as damaged.
    expect(removed.map(({ id }) => id)).toEqual([recorded('incremental').id]);
    const other = { repo: await newPath(), keyFile: kind === 'plain' ? await keyFileOf() : 'none', readers: 1 };
    expect(await copy({ ...options, to: other.repo, toKeyFile: other.keyFile })).toMatchObject({ ok: true });

    await expectRestores(other, recorded('directory again'));
    const copied = new Repository(other.repo, kind === 'plain' ? readFileSync(other.keyFile) : undefined);
    const contentsOf = ({ id }) =>
      contentsOfBackup(
        copied,
        copied.backups().find(({ summary }) => summary.id === id),
      );
    expect(contentsOf(recorded('full'))).toEqual(recorded('full').contents);
    const contents = contentsOf(pushed);
    expect(contents).toEqual(contentsOnDisk(dir, Object.keys(contents)));
    expect(Object.keys(contents).length).toBeGreaterThan(300);
  });
});

test('the passphrase opens the encrypted fixture too, however its accents are composed', async () => {
  const { repo } = await copyOfFixture('encrypted');
  const passphrase = EXPECTED.passphrase.normalize('NFD');
  expect((await keyList({ repo, passphrase })).keys).toMatchObject([
    { stretched: false, current: false, state: 'ok' },
    { stretched: true, current: true, state: 'ok', label: 'spare' },
  ]);
  expect(new Repository(repo, Buffer.from(passphrase)).master).toEqual(readFixture('encrypted').master);
});

// The fixtures' cluster is of this version.
test.runIf(POSTGRES_VERSIONS.includes(18))("the fixture's cluster recovers across its timelines", async () => {
  const { repo } = await copyOfFixture('plain');
  const server = await startClusterAt(await restoreRecorded({ repo }, recorded('incremental')));
  await waitUntil(server, 'NOT pg_is_in_recovery()');
  expect(await notesIn(server)).toEqual([
    'full',
    'trimmed',
    'incremental',
    'first timeline',
    'second timeline',
    'last',
  ]);
  await expectNumbers(server, 'numbers');
});
