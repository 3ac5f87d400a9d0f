import assert from 'node:assert';
import { createSecretKey } from 'node:crypto';
import { join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { ArchiveListing } from '../../../src/archive/listing.js';
import { decodeWalObject } from '../../../src/archive/object.js';
import { Timelines } from '../../../src/archive/timelines.js';
import { Codec, FrameCodec } from '../../../src/codec/frame-codec.js';
import { hash128 } from '../../../src/codec/hash.js';
import { PageCodec } from '../../../src/codec/page-codec.js';
import { Zstd } from '../../../src/codec/zstd.js';
import { decodePath, encodePath } from '../../../src/common/paths.js';
import { formatTimestamp, timestampOf } from '../../../src/common/time.js';
import { BackupManifestEncoder } from '../../../src/postgres/backup-manifest.js';
import { Envelope, OBJECT_HEADER_BYTES } from '../../../src/repository/format/envelope.js';
import { withChecksum } from '../../../src/repository/format/json.js';
import { decodeLayerIndex, encodeLayerIndex } from '../../../src/repository/format/layer-index.js';
import { spansIn } from '../../../src/repository/format/layout.js';
import { decodeManifest } from '../../../src/repository/format/manifest.js';
import { checkMarker, newMarker } from '../../../src/repository/format/marker.js';
import { decodeObject, encodeObject } from '../../../src/repository/format/whole-object.js';
import { decodeSlot, describeSlot, encodeSlot, newMasterKey, openSlot } from '../../../src/repository/keys/key-slot.js';
import { readFileList } from '../../../src/repository/spans/file-list.js';
import { inTheirPlaces } from '../../../src/repository/spans/file-list-check.js';
import { sized } from '../../support/soak.js';
import { MIB, noise } from '../../support/trees.js';
import { linesOf, MANIFEST, summaryOf } from '../hand-made/forge.js';
import { fuzz, mutateBytes, mutateJson } from './mutations.js';

const INPUTS = sized({ slice: 600, soak: 30_000 });
const PACK = 'a'.repeat(32);
const codec = new FrameCodec();
const key = newMasterKey();

/** Repairs the checksum of a marker or a slot, whatever its text has become. */
function sealed(text: Buffer) {
  const start = String(text).slice(0, -1);
  return Buffer.from(`${start},"checksum":"${hash128(Buffer.from(start)).toString('hex')}"}\n`);
}

function fieldsOf(stored: Buffer) {
  const { checksum: _, ...fields } = JSON.parse(String(stored));
  expect(sealed(Buffer.from(JSON.stringify(fields)))).toEqual(withChecksum(fields));
  return fields;
}

/** A page of a hundred similar rows. */
function heapPage() {
  const page = Buffer.alloc(8192);
  for (const [i, value] of [24 + 400, 8192 - 6400, 8192, 8192 + 4].entries()) page.writeUInt16LE(value, 12 + 2 * i);
  for (let row = 0; row < 100; row++) {
    const at = 8192 - 64 * (row + 1);
    page.writeUInt32LE(at | (1 << 15) | (64 << 17), 24 + 4 * row);
    page.writeUInt16LE(row + 1, at + 16);
    page[at + 22] = 24;
    page.writeUInt32LE(1000 + row, at + 24);
  }
  return page;
}

test('a frame with a good checksum or tag is refused, or fills exactly the bytes that it claims', async () => {
  const frameOf = (plain, encode) => {
    const room = Buffer.alloc(MIB);
    const { codec = Codec.pages, bytes } = encode(plain, room);
    return { codec, plainBytes: plain.length, payload: room.subarray(0, bytes) };
  };
  const frames = [
    ...[noise(100), Buffer.alloc(9000), Buffer.from('text '.repeat(2000))].map((plain) =>
      frameOf(plain, codec.encode.bind(codec)),
    ),
    frameOf(Buffer.concat([heapPage(), heapPage()]), (plain, room) =>
      new PageCodec(new Zstd(1)).encode(plain, 8, room),
    ),
  ];
  expect(frames.map((frame) => frame.codec)).toEqual(Object.values(Codec));
  const [object, target] = [Buffer.alloc(MIB), Buffer.alloc(2 * MIB, 0xee)];
  await fuzz('frames', 2 * INPUTS, (dice) => {
    const frame = { ...dice.pick(frames) };
    if (dice.oneIn(6)) frame.codec = dice.between(0, 5);
    else if (dice.oneIn(5))
      frame.plainBytes = dice.pick([0, frame.plainBytes + dice.between(-1, 1), MIB, MIB + 1, 2 ** 32 - 1]);
    else frame.payload = mutateBytes(frame.payload, dice);
    const envelope = Envelope.create('name', dice.pick([null, key]));
    const stored = object
      .subarray(OBJECT_HEADER_BYTES)
      .subarray(0, envelope.copyFrame(object, OBJECT_HEADER_BYTES, frame));
    const opened = envelope.openFrame(stored, OBJECT_HEADER_BYTES);
    const guard = target.subarray(frame.plainBytes, frame.plainBytes + 64).fill(0xee);
    assert.equal(opened.decodeInto(target, codec).length, frame.plainBytes);
    assert(guard.every((byte) => byte === 0xee));
  });
});

test('an object is refused unless every byte of it is as it was', async () => {
  const parts = [Buffer.from('{}'), noise(50), Buffer.alloc(0)];
  await fuzz('envelopes', INPUTS, (dice) => {
    const cipher = dice.pick([null, key]);
    const object = encodeObject('name', cipher, parts, codec);
    const changed = dice.oneIn(20) ? object : mutateBytes(object, dice);
    assert.deepEqual([...decodeObject('name', cipher, changed, codec, MIB)], parts);
    assert(changed.equals(object));
  });
});

test('a layer index is refused, or its pages ascend and match its frames and hashes', async () => {
  const sample = encodeLayerIndex({
    pages: Uint16Array.of(0, 1, 2, 9, 16383),
    frames: [3, 2].map((pageCount) => ({ storedBytes: 500, pageCount })),
    hashes: noise(5 * 16),
  });
  await fuzz('layer indexes', 2 * INPUTS, (dice) => {
    const { pages, frames, hashes } = decodeLayerIndex('name', mutateBytes(sample, dice, 48));
    assert(pages.every((page, i) => page < 16384 && page > (pages[i - 1] ?? -1)));
    assert.equal(
      frames.reduce((sum, { pageCount }) => sum + pageCount, 0),
      pages.length,
    );
    assert.equal(hashes.length, 16 * pages.length);
  });
});

test('a manifest is refused, or a recovery can be planned from it', async () => {
  const tablespaces = [{ oid: 5, location: '/space' }];
  const samples = [
    summaryOf({ tablespaces, newTablespaces: tablespaces, archivedUntilLsn: '0/300000' }),
    { tree: [[PACK, 32, 99]], closing: [], packs: { data: {}, meta: { [PACK]: 131 } }, unused: { [PACK]: 1 } },
  ];
  await fuzz('manifests', 2 * INPUTS, async (dice) => {
    const changed = dice.oneIn(4) ? 1 : 0;
    const parts = samples.map((part, i) =>
      i === changed ? mutateJson(part, dice) : Buffer.from(JSON.stringify(part)),
    );
    const { postgres } = decodeManifest(MANIFEST, null, encodeObject(MANIFEST, null, parts, codec)).summary;
    if (!postgres) return;
    const timelines = await Timelines.load(null, await ArchiveListing.of('wal/', []));
    timelines.route(postgres, timelines.lineage(postgres.timeline));
    assert(timelines.missingFor(postgres).every(({ first }) => /^[0-9A-F]{24}$/.test(first.name)));
    formatTimestamp(timestampOf(postgres.stopTime));
    const encoder = new BackupManifestEncoder(postgres);
    assert(encoder.start() + encoder.end());
  });
});

test('a file list is refused, or names only places of its own inside the backup', async () => {
  const span = {
    layers: [{ index: [PACK, 32, 60], extents: [[PACK, 32, 99], 40], pages: 1 }],
    damaged: { count: 1, blocks: [0] },
  };
  const text = [
    linesOf({ type: 'directory', path: '' }),
    linesOf({ type: 'directory', path: 'a' }),
    linesOf({ type: 'file', path: 'a/é', size: 2 ** 27 + 1, inode: '7' }, span, span),
    linesOf({ type: 'symlink', path: 'b', target: '/' }),
  ].join('');
  const samples = text
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  await fuzz('file lists', INPUTS, async (dice) => {
    const lines = samples.map((line) => JSON.stringify(line));
    const at = dice.between(0, lines.length - 1);
    lines.splice(at, dice.oneIn(8) ? 0 : 1, String(mutateJson(samples[at], dice)));
    const frame = { decodeInto: () => Buffer.from(`${lines.join('\n')}\n`) };
    const fetcher = { objectOf: () => 'name', fetch: (_kind, [wanted]) => [[wanted, frame]] };
    const seen = new Set();
    for await (const entry of inTheirPlaces(readFileList(fetcher, [[PACK, 32, 1]]), 'name', null)) {
      const location = decodePath(encodePath(join('/target', entry.path)));
      assert(relative('/target', location) === entry.path && !seen.has(location));
      assert.equal(entry.spans.length, entry.type === 'file' ? spansIn(entry.size) : 0);
      seen.add(location);
    }
  });
});

test('an archived file is refused, or is the file that was archived', async () => {
  const content = noise(300);
  const info = {
    bytes: 300,
    hash: hash128(content).toString('hex'),
    archivedAt: '2026-01-01T00:00:00Z',
    summary: null,
  };
  await fuzz('WAL objects', INPUTS, (dice) => {
    const parts = dice.oneIn(4)
      ? [Buffer.from(JSON.stringify(info)), mutateBytes(content, dice)]
      : [mutateJson(info, dice), content];
    assert(decodeWalObject('name', null, encodeObject('name', null, parts, codec), codec).content.equals(content));
  });
});

test('a marker with a good checksum is refused, or names a repository', async () => {
  const fields = fieldsOf(newMarker(PACK, key));
  await fuzz('markers', INPUTS, (dice) => {
    const encryption = checkMarker('url', sealed(mutateJson(fields, dice)));
    assert(encryption === null || /^[0-9a-f]{32}$/.test(encryption.id));
  });
});

test('a key slot with a good checksum is refused, or gives the master key', async () => {
  const secret = { bytes: createSecretKey(noise(32)), isRandom: true };
  const fields = fieldsOf(await encodeSlot('name', key, secret, { label: null, createdAt: 'now' }));
  await fuzz('key slots', INPUTS, async (dice) => {
    const sample = dice.oneIn(3) ? { ...fields, scrypt: { N: 2, r: 8, p: 1 } } : { ...fields, unknown: 1 };
    const slot = decodeSlot('name', sealed(mutateJson(sample, dice)));
    const opened = await openSlot(slot, secret);
    if (!opened) return null;
    assert(opened.equals(key));
    assert.equal(describeSlot(slot, key).createdAt, 'now');
  });
});
