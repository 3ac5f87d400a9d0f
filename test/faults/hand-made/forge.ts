import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { expect } from 'vitest';
import { FrameCodec } from '../../../src/codec/frame-codec.js';
import { crc32c } from '../../../src/common/crc32c.js';
import { copy, exportBackup, init, restore, verify } from '../../../src/index.js';
import { BufferPool } from '../../../src/io/buffer-pool.js';
import { recordCrc } from '../../../src/postgres/wal/record.js';
import { manifestName } from '../../../src/repository/format/layout.js';
import { encodeObject } from '../../../src/repository/format/whole-object.js';
import { PackWriter } from '../../../src/repository/packs/pack-writer.js';
import { workbench } from '../../repository/workbench.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { describeTree, MIB, treeOf } from '../../support/trees.js';

export const SOURCE = '7000000000000000001';
export const VERSION_NAME = 'PG_18_202506291';
const ID = '20260101T000000.000Z-0000';
const TIME = '2026-01-01T00:00:00.000Z';
export const MANIFEST = manifestName(SOURCE, ID);

export const directory = (path, more = {}) => ({ type: 'directory', path, ...more });
export const link = (path, target) => ({ type: 'symlink', path, target });
export const file = (path, content = 'forged', more = {}) => ({ type: 'file', path, content, ...more });

/** The fields of a pg_control that this program reads. */
function controlFile(state) {
  const bytes = Buffer.alloc(8192);
  bytes.writeBigUInt64LE(BigInt(SOURCE));
  const fields = { 8: 1800, 12: 202506291, 16: state, 32: MIB + 40, 48: 1, 172: 1, 216: 8192, 220: 131072, 228: MIB };
  for (const [at, value] of Object.entries(fields)) bytes.writeUInt32LE(value, Number(at));
  bytes.writeUInt32LE(crc32c(bytes.subarray(0, 292)), 292);
  return bytes;
}

/** A segment with a shutdown checkpoint, and then a CREATE TABLESPACE for each of these. */
function segmentWith(created) {
  const bytes = Buffer.alloc(MIB);
  for (const [at, value] of Object.entries({ 0: 0x2d118, 4: 1, 8: MIB, 32: MIB, 36: 8192 }))
    bytes.writeUInt32LE(value, Number(at));
  const records = [
    [0, Buffer.alloc(88)],
    ...created.map(({ oid, location }) => [5, Buffer.from([oid, 0, 0, 0, ...Buffer.from(location), 0])]),
  ];
  let [previousAt, at] = [0, 40];
  for (const [manager, data] of records) {
    const record = Buffer.concat([Buffer.alloc(24), Buffer.of(255, data.length), data]);
    record.writeUInt32LE(record.length);
    record.writeUInt32LE(MIB + previousAt, 8);
    record[17] = manager;
    record.writeUInt32LE(recordCrc(record), 20);
    [previousAt, at] = [at, (at + record.copy(bytes, at) + 7) & ~7];
  }
  return bytes;
}

/**
 * A repository with a backup of a tiny stopped cluster, whose checksums all hold whatever it is told to contain.
 * With `created`, it is a standby that has yet to replay the creation of those tablespaces.
 * `tree` and `closing` add entries. A function among them is given a sound layer, and returns the text of a chunk.
 */
export async function forge({
  tree = [],
  closing = [],
  summary = {},
  cluster = {},
  created = [],
  contents = (sound) => sound,
} = {}) {
  const repo = new MemoryStorage();
  await init({ repo });
  const bench = workbench(repo, SOURCE);
  const buffers = new BufferPool({ capacity: 2, bufferBytes: 2.5 * MIB });
  const store = (name, data) => repo.put(name, data);
  const chunks = new PackWriter({ kind: 'meta', source: SOURCE, key: null, buffers, store });
  const codec = new FrameCodec();
  const layerOf = async (content) => {
    await bench.layers.add(0, Buffer.from(content));
    return bench.layers.finish();
  };
  const textOf = async (entry) => {
    if (typeof entry === 'function') return entry(await layerOf('forged'));
    const { content, ...fields } = entry;
    const spans = content ? [{ layers: [await layerOf(content)] }] : [];
    return linesOf({ size: content?.length, ...fields }, ...spans);
  };
  const listOf = async (entries) => {
    const extents = [];
    for (const entry of entries) extents.push(await chunks.append(Buffer.from(await textOf(entry)), codec));
    return extents;
  };
  const control = controlFile(created.length > 0 ? 2 : 1);
  const lists = {
    tree: await listOf([directory(''), file('PG_VERSION', '18\n'), directory('global'), ...withWal(tree)]),
    closing: await listOf([
      ...closing,
      ...(closing.some(isControl) ? [] : [file('global/pg_control', control)]),
      file('pg_wal/000000010000000000000001', segmentWith(created)),
    ]),
  };
  await Promise.all([bench.flush(), chunks.flush()]);

  const packs = { data: {}, meta: {} };
  for (const [name, { data }] of repo.objects) {
    const [kind, , , id] = name.split('/');
    if (id) packs[kind][id] = data.length;
  }
  const parts = [{ ...summaryOf(cluster), ...summary }, contents({ ...lists, packs })];
  const texts = parts.map((part) => (Buffer.isBuffer(part) ? part : Buffer.from(JSON.stringify(part))));
  await repo.put(MANIFEST, encodeObject(MANIFEST, null, texts, codec));
  return repo;
}

/** With a pg_wal in its place, unless the entries bring their own. */
function withWal(tree) {
  if (tree.some(({ path }) => path === 'pg_wal')) return tree;
  const at = tree.findIndex(({ path }) => path === undefined || path > 'pg_wal');
  return tree.toSpliced(at < 0 ? tree.length : at, 0, directory('pg_wal'));
}

const isControl = ({ path }) => path === 'global/pg_control';

/** An entry and its spans, as a file list has them. */
export function linesOf(entry, ...spans) {
  const lines = [{ mode: 0o700, uid: 0, gid: 0, mtimeNs: '0', ...entry }, ...spans];
  return lines.map((line) => `${JSON.stringify(line)}\n`).join('');
}

export function summaryOf(cluster = {}) {
  return {
    id: ID,
    kind: 'full',
    source: { id: SOURCE, name: null },
    host: 'elsewhere',
    dir: '/original/data',
    owner: { user: null, group: null },
    ...{ startedAt: TIME, finishedAt: TIME, files: 2, bytesTotal: 1, bytesStored: 1, damagedPages: 0 },
    postgres: {
      ...{ version: 18, systemId: SOURCE, role: 'stopped', timeline: 1, pageSize: 8192, walSegmentSize: MIB },
      ...{ startLsn: '0/100028', stopLsn: '0/100028', stopTime: TIME, checksums: false, tablespaces: [] },
      config: { configFile: null, hbaFile: null, identFile: null },
      ...cluster,
    },
  };
}

/** An earlier state of the cluster, for a delta restore, and beside it what no restore may touch. */
export async function site() {
  const parent = await treeOf({ 'outside/keep': 'secret', 'earlier/PG_VERSION': '18\n', 'earlier/global/1': '' });
  const [outside, space, fresh, earlier] = ['outside', 'space', 'fresh', 'earlier'].map((name) => join(parent, name));
  const before = describeTree(outside);
  const discard = () => new Writable({ write: (_chunk, _encoding, done) => done() });
  return {
    outside,
    space,
    fresh,
    earlier,
    uses: {
      restore: (repo) => restore({ dir: fresh, repo, readers: 1 }),
      delta: (repo) => restore({ dir: earlier, repo, readers: 1, delta: true }),
      export: (repo) => exportBackup({ repo, output: discard(), readers: 1 }),
      verify: (repo) => verify({ repo, readers: 1 }),
      copy: (repo) => copy({ repo, to: new MemoryStorage(), readers: 1 }),
    },
    expectUntouched() {
      expect(describeTree(outside)).toEqual(before);
      expect(readdirSync(parent).filter((name) => !/^(space|fresh|earlier)$/.test(name))).toEqual(['outside']);
    },
  };
}
