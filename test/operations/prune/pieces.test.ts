import { existsSync, mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { WalArchive } from '../../../src/archive/archive.js';
import { encodeWalObject } from '../../../src/archive/object.js';
import { assembleSegment } from '../../../src/archive/stream/assemble.js';
import { WalStream } from '../../../src/archive/stream/stream.js';
import { FrameCodec } from '../../../src/codec/frame-codec.js';
import { copy, forget, prune, type Storage, status, verify } from '../../../src/index.js';
import { runJob } from '../../../src/job/job.js';
import { takeLease } from '../../../src/repository/leases/lease.js';
import { openRepository } from '../../../src/repository/open.js';
import type { Repository } from '../../../src/repository/repository.js';
import { storePieces } from '../../archive/pieces.js';
import { Repository as IndependentReader } from '../../format/reader/repository.js';
import { archived, archivingCluster, note } from '../../recovery/story.js';
import { sized } from '../../support/soak.js';
import { newPath } from '../push/scenario.js';
import { keepCommitting, startService, streamedNote } from '../wal-stream/service.js';
import { Stage } from './stage.js';

const ENDS = [3000, 8192, 20_000];
const stored = new Stage();
let source: string;
let version: number;
/** `early` is before the backup. `tail` is the last, and has been taken out of the archive. */
const names = { early: '', before: '', tail: '' };
const contents = new Map<string, Buffer>();
let tailObject: [string, Buffer];

beforeAll(async () => {
  const { cluster, repo, backUp, objectOf } = await archivingCluster();
  const fill = async () => {
    await cluster.sql('INSERT INTO notes (note) SELECT g::text FROM generate_series(1, 1000) g');
    return archived(cluster);
  };
  await note(cluster, 'first');
  await archived(cluster);
  names.early = await fill();
  [{ source }, { version }] = [await backUp(), cluster];
  names.before = await fill();
  names.tail = await fill();
  await within(repo, async (repository) => {
    for (const name of Object.values(names))
      contents.set(name, await new WalArchive(repository, source, version).read(name));
  });
  await cluster.stop();
  for (const entry of readdirSync(repo, { recursive: true, withFileTypes: true }).filter((one) => one.isFile())) {
    const path = join(entry.parentPath, entry.name);
    const object = [path.slice(repo.length + 1), readFileSync(path)] as typeof tailObject;
    if (path === objectOf(source, names.tail)) tailObject = object;
    else if (!entry.name.startsWith('.') && !(object[0].startsWith('wal/') && entry.name > names.tail))
      await stored.put(...object);
  }
});

function within<Result>(repo: Storage | string, work: (repository: Repository) => Promise<Result>, key = {}) {
  return runJob({}, async (job) => {
    const { repository } = await openRepository(job, repo, key);
    await repository.mustExist();
    return work(repository);
  });
}

async function stream(repo: Storage | string, name: string, ends = ENDS, more = {}, content = contents.get(name)) {
  await within(repo, (repository) =>
    storePieces(new WalStream(repository, source, version), name, content, ends, more),
  );
  if (repo instanceof Stage) repo.pass(1000);
}

async function streamed(...segments: string[]) {
  const repo = stored.clone();
  for (const name of segments) await stream(repo, name, ENDS, { run: '0000000a' });
  return repo;
}

const piecesIn = (repo: Stage) => repo.names('stream/').map((name) => name.split('/').slice(3).join('/').split('.')[0]);
const all = (name: string) => [`${name}/0-3000`, `${name}/3000-8192`, `${name}/8192-20000`];
const objectOf = (repo: Stage, part: string) => repo.names().find((name) => name.includes(part));
const walOf = (name: string) => `wal/${source}/${version}/${name.slice(0, 16)}/${name}`;
const spoil = (repo: Stage, name: string, data = Buffer.alloc(5000, 1)) =>
  repo.objects.set(name, { ...repo.objects.get(name), data });
const problemsIn = async (repo: Storage, quick = false) =>
  (await verify({ repo, quick, readers: 1 })).problems.map(({ message }) => message);

test('prune deletes the pieces of archived segments, and keeps those that are all there is', async () => {
  const repo = await streamed(names.early, names.before, names.tail);
  const foretold = await prune({ repo, keepLast: 1, dryRun: true });
  expect([foretold.pieces, piecesIn(repo).length]).toEqual([6, 9]);
  expect(await prune({ repo, keepLast: 1 })).toMatchObject({ pieces: 6, bytesFreed: foretold.bytesFreed });
  expect(piecesIn(repo)).toEqual(all(names.tail));

  await repo.put(...tailObject);
  await prune({ repo, keepLast: 1 });
  expect(piecesIn(repo)).toEqual([`${names.tail}/8192-20000`]);
  expect(await prune({ repo, keepLast: 1 })).toMatchObject({ pieces: 0, bytesWaiting: 0 });
  expect(await problemsIn(repo)).toEqual([]);
});

test.each([0, 5000])('prune keeps the pieces of a segment whose archived copy is %i bytes of junk', async (bytes) => {
  const repo = await streamed(names.before, names.tail);
  spoil(repo, walOf(names.before), Buffer.alloc(bytes, 1));
  expect(await prune({ repo, keepLast: 1 })).toMatchObject({ pieces: 0 });
});

test('pieces go before their segment, and an empty one stands in for the newest', async () => {
  const repo = await streamed(names.early);
  const killed = repo.dying(({ verb, name }) => verb === 'delete' && name.startsWith('wal/'));
  await expect(prune({ repo: killed, keepLast: 1 })).rejects.toThrow('killed');
  expect(repo.names('stream/')).toEqual([expect.stringContaining(`${names.early}/0-0.0000000a.1000`)]);
});

test('prune deletes many pieces in batches, and spares one that comes meanwhile', async () => {
  const repo = await streamed(names.before);
  const folder = `stream/${source}/${version}/${names.before}/`;
  for (let end = 1; end <= 2500; end++) await repo.put(`${folder}0-${end}.0000000b.0`, Buffer.alloc(1));
  repo.pass(1000);
  const retirement = `${folder}0-0.0000000c.off`;
  const paused = repo.pausing(
    ({ verb, name }) => verb === 'readInto' && name === walOf(names.before),
    () => repo.put(retirement, Buffer.alloc(1)),
  );
  expect(await prune({ repo: paused, keepLast: 1 })).toMatchObject({ pieces: 2502 });
  expect(repo.names('stream/')).toEqual([retirement, `${folder}0-2500.0000000b.0`]);
});

test('pieces wait for a restore, and for --keep-unused', async () => {
  const repo = await streamed(names.before, names.tail);
  await runJob({}, async (job) => {
    const { repository } = await openRepository(job, repo, {});
    await repository.mustExist();
    const lease = await takeLease(job, repository, source, 'restore');
    expect(await prune({ repo, keepLast: 1 })).toMatchObject({ pieces: 0, busySources: [source] });
    lease.finish();
    await lease.end();
  });
  expect(await prune({ repo, keepLast: 1, keepUnused: '1h' })).toMatchObject({ pieces: 0, busySources: [] });
  expect(await prune({ repo, keepLast: 1, keepUnused: 0 })).toMatchObject({ pieces: 3, bytesWaiting: 0 });
});

test('prune leaves no empty folder in a directory, and nothing of a killed put', async () => {
  const repo = await newPath();
  await copy({ repo: stored.clone(), to: repo, readers: 1 });
  for (const name of [names.before, names.tail]) await stream(repo, name);
  const folder = join(repo, 'stream', source, String(version));
  const unfinished = join(folder, names.early, '.direct-backup-0.tmp');
  mkdirSync(dirname(unfinished));
  writeFileSync(unfinished, 'half');
  utimesSync(unfinished, 0, 0);
  await prune({ repo, keepLast: 1 });
  expect(readdirSync(folder)).toEqual([names.tail]);
  expect(new IndependentReader(repo).streamed(source, version, names.tail)).toHaveLength(20_000);
  expect(await forget({ repo, source })).toMatchObject({ pieces: 3 });
  expect(existsSync(join(folder, names.tail))).toBe(false);
});

test('forget takes the pieces of a stray timeline, and leaves what a streamed one descends from', async () => {
  const repo = await streamed(names.tail);
  const forked = `00000002${names.tail.slice(8)}`;
  const lsn = (Number.parseInt(names.tail.slice(16), 16) * 2 ** 20 + 3000).toString(16);
  const content = Buffer.from(`1\t0/${lsn}\tno recovery target specified\n`);
  await within(repo, (repository) => {
    const archive = new WalArchive(repository, source, version);
    const file = { name: '00000002.history', content, summary: null };
    return archive.store(encodeWalObject(archive.objectOf(file.name), file, new FrameCodec()));
  });
  await stream(repo, forked, ENDS, {}, contents.get(names.tail));
  expect(await prune({ repo, keepLast: 1 })).toMatchObject({ pieces: 0 });

  const [first, second] = [repo.clone(), repo.clone()];
  expect(await forget({ repo: second, timeline: 2 })).toMatchObject({ pieces: 3, removed: [] });
  expect(piecesIn(second)).toEqual(all(names.tail));
  expect(await forget({ repo: first, timeline: 1 })).toMatchObject({ pieces: 3, walFiles: 0, removed: [] });
  expect(piecesIn(first)).toEqual(all(forked));
});

test('copy sends the unarchived pieces once, under the new key, and as if no service streamed there', async () => {
  const [repo, to] = [await streamed(names.before, names.tail), await newPath()];
  const keyFile = await newPath('key');
  writeFileSync(keyFile, '5e'.repeat(32), { mode: 0o600 });
  const run = () => copy({ repo, to, toKeyFile: keyFile, readers: 1 });
  expect(await run()).toMatchObject({ ok: true, pieces: 3 });
  expect(await run()).toMatchObject({ ok: true, pieces: 0, bytesStored: 0 });
  await repo.delete(repo.names(`stream/${source}/${version}/${names.tail}`));
  await stream(repo, names.tail, [...ENDS, 30_000], { run: '0000000a' });
  expect(await run()).toMatchObject({ ok: true, pieces: 1 });

  const assemble = async (repository: Repository) => {
    const there = new WalStream(repository, source, version);
    return assembleSegment(await there.list(names.tail), (piece) => there.read(piece));
  };
  const { content, end, cover } = await within(to, assemble, { keyFile });
  expect(content.subarray(0, end).equals(contents.get(names.tail).subarray(0, 30_000))).toBe(true);
  expect(cover.map(({ intervalMs }) => intervalMs)).toEqual([null, null, null, null]);
  expect(await copy({ repo, to: await newPath(), backup: 'latest', readers: 1 })).toMatchObject({ pieces: 4 });
});

test("copy keeps out pieces that would follow a gap, and a clone's", async () => {
  const broken = await streamed(names.tail);
  spoil(broken, walOf(names.before));
  expect(await copy({ repo: broken, to: await newPath(), readers: 1 })).toMatchObject({ ok: false, pieces: 0 });

  const to = await newPath();
  await copy({ repo: stored.clone(), to, readers: 1 });
  await stream(to, names.tail, [3000], {}, Buffer.from(contents.get(names.tail)).fill(7, 2000, 2100));
  expect(await copy({ repo: await streamed(names.tail), to, readers: 1 })).toMatchObject({
    pieces: 0,
    problems: [{ repo: to, message: expect.stringContaining('another copy of the cluster streams') }],
  });
});

test('verify reads the pieces of unarchived segments, and names what is wrong with them', async () => {
  const sound = await streamed(names.before, names.tail);
  spoil(sound, objectOf(sound, `${names.before}/0-3000`));
  expect(await verify({ repo: sound, readers: 1 })).toMatchObject({ ok: true, pieces: 3 });

  const [damaged, holed, parted] = [sound.clone(), sound.clone(), sound.clone()];
  await stream(damaged, names.tail, [20_000], { run: '0000000a' });
  spoil(damaged, objectOf(damaged, `${names.tail}/3000-`));
  expect(await problemsIn(damaged)).toEqual([expect.stringMatching(/3000-8192.* is damaged/)]);
  holed.objects.delete(objectOf(holed, `${names.tail}/3000-`));
  for (const quick of [false, true])
    expect(await problemsIn(holed, quick)).toEqual([expect.stringContaining('a piece before it is missing')]);
  parted.objects.delete(walOf(names.before));
  for (const name of parted.names(`stream/${source}/${version}/${names.before}`)) parted.objects.delete(name);
  expect(await problemsIn(parted)).toEqual([expect.stringContaining(`${names.before} is missing`)]);

  const foreign = stored.clone();
  await stream(foreign, names.tail, ENDS, { previousMark: '0'.repeat(32) });
  expect(await problemsIn(foreign)).toEqual([expect.stringContaining('does not go on where the archived')]);
});

test('a streamed segment may end anywhere, and may be archived and pruned while verify reads it', async () => {
  for (const end of [40, 48, 64, 100]) {
    const repo = stored.clone();
    await stream(repo, names.tail, [end]);
    expect(await problemsIn(repo)).toEqual([]);
  }
  const repo = await streamed(names.tail);
  const paused = repo.pausing(
    ({ verb, name }) => verb === 'get' && name.startsWith('stream/'),
    async () => {
      await repo.put(...tailObject);
      await repo.delete(repo.names('stream/').slice(0, -1));
    },
  );
  expect(await problemsIn(paused)).toEqual([]);
  expect(paused.paused()).toBeDefined();
});

test('verify, copy and prune work beside the service, and a copy restores to its last commit', async () => {
  const { cluster, repo, backUp, recover } = await archivingCluster();
  await backUp();
  const service = startService(cluster, repo, '--interval', '0.02s');
  await streamedNote(cluster, repo, 'first');
  const [load, to] = [keepCommitting(cluster, 'load', 1), await newPath()];
  for (let round = 0; round < sized({ slice: 2, soak: 20 }); round++) {
    const results = [verify({ repo, readers: 1 }), copy({ repo, to, readers: 1 })] as const;
    expect((await Promise.all(results)).flatMap(({ problems }) => problems)).toEqual([]);
    await prune({ repo, keepLast: 1 });
  }
  await load.stop();
  await archived(cluster);
  await streamedNote(cluster, repo, 'last');
  await Promise.all([service.end('SIGKILL'), cluster.stop('immediate')]);

  expect((await copy({ repo, to, readers: 1 })).pieces).toBeGreaterThan(0);
  expect((await verify({ repo: to, readers: 1 })).problems).toEqual([]);
  expect(await status({ repos: [to] })).toMatchObject({ problems: [], repos: [{ sources: [{ stream: null }] }] });
  expect((await recover({ repo: to })).notes.at(-1)).toBe('last');
});
