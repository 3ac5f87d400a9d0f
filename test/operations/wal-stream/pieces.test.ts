import { createHash } from 'node:crypto';
import { expect, test } from 'vitest';
import { assembleSegment } from '../../../src/archive/stream/assemble.js';
import { parsePieceName, pieceName } from '../../../src/archive/stream/piece.js';
import { PieceStarts } from '../../../src/operations/wal-stream/piece-starts.js';
import { DamageError } from '../../../src/repository/format/damage.js';
import { Dice } from '../../support/dice.js';
import { MIB, noise } from '../../support/trees.js';

const SEGMENT = '000000010000000000000007';
const WAL = noise(MIB);

/** The pieces that the service would store as its WAL reaches each of `ends`. */
function runOf(run: string, ends: number[], wal = WAL) {
  const starts = new PieceStarts();
  return ends.map((end) => {
    const place = { segment: SEGMENT, start: starts.startFor(end), end, run, intervalMs: 0 };
    starts.noteStored(end);
    return { ...place, object: pieceName(place), bytes: 1, modifiedAt: new Date(0), wal };
  });
}

function reading(damaged = new Set()) {
  return async (piece) => {
    const { object, wal, start, end } = piece;
    if (damaged.has(piece)) throw new DamageError(object, 'it fails its checksum');
    const hash = createHash('sha256').update(wal.subarray(0, end)).digest('hex');
    return { info: { segmentBytes: MIB, hash, previousMark: null, storedAt: '' }, wal: wal.subarray(start, end) };
  };
}

function endsOf(dice: Dice, count: number) {
  let end = 0;
  return Array.from({ length: count }, () => {
    end += dice.between(1, Math.floor(MIB / count));
    return end;
  });
}

test.each([1, 2, 3, 4, 5, 6, 7, 8])(
  'any loss of pieces gives a true beginning, and is told (seed %i)',
  async (seed) => {
    const dice = new Dice(`pieces ${seed}`);
    const pieces = ['0000000a', '0000000b'].flatMap((run) => runOf(run, endsOf(dice, dice.between(1, 300))));
    const furthest = Math.max(...pieces.map(({ end }) => end));
    expect(await assembleSegment(pieces, reading())).toMatchObject({ end: furthest, tear: null });

    const later = pieces.filter(({ start, end }) => start > 0 && end < furthest);
    const [lost, damaged] = [8, 8].map((odds) => new Set(later.filter(() => dice.oneIn(odds))));
    const left = pieces.filter((piece) => !lost.has(piece));
    const { content, end, tear } = await assembleSegment(left, reading(damaged));
    expect(content.equals(Buffer.concat([WAL.subarray(0, end)], MIB))).toBe(true);
    expect(tear === null).toBe(end === furthest);
  },
);

test('ten thousand pieces are read from a few dozen', async () => {
  const { cover } = await assembleSegment(runOf('0000000a', endsOf(new Dice('many'), 9999)), reading());
  expect(cover.length).toBeLessThan(35);
});

test('two servers that stream one segment are damage, and a piece without WAL is nothing', async () => {
  const rival = runOf('0000000b', [100, 200], Buffer.concat([WAL.subarray(0, 150)], MIB));
  const own = runOf('0000000a', [300]);
  expect(await assembleSegment([...own, rival[0]], reading())).toMatchObject({ end: 300 });
  await expect(assembleSegment([...own, ...rival], reading())).rejects.toThrow(/holds other WAL than/);
  expect(await assembleSegment(runOf('0000000a', [0]), reading())).toBeNull();
});

test.each(['1-0.0000000a.1000', '01-5.0000000a.1000', '0-5.0000000a', '0-5.0000000a.1000.tmp'])(
  '%s is not the name of a piece',
  (name) => expect(parsePieceName(`${SEGMENT}/${name}`)).toBeNull(),
);
