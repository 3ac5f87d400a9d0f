import { expect } from 'vitest';
import { BackupError } from '../../../src/index.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, tally } from '../../support/soak.js';
import { MIB } from '../../support/trees.js';

const INPUT_CPU_SECONDS_MAX = 2;
const PEAK_BYTES_MAX = 768 * MIB;
const WORDS = [0, 1, 24, 28, 255, 8192, 16384, 2 ** 16, 2 ** 20, 2 ** 20 + 1, 2 ** 30, 2 ** 31, 2 ** 32 - 1];
const VALUES = [
  ...[null, true, [], {}, [[]], -1, 0.5, 1e308, 2 ** 32, 2 ** 53 - 1, 2 ** 53, ...WORDS],
  ...['', '.', '..', '/', '/..', 'a/../b', 'a//b', '\0', '\n', '\ud800', '\udc80', '__proto__', '9'.repeat(30)],
  ...['0/0', 'FFFFFFFF/FFFFFFFF', '2026-02-31T00:00:00Z', '2026-01-01T00:00:00+01', '0000-01-01T00:00:00Z'],
];

/**
 * Gives `parse` this many inputs for each seed. It returns null or throws a BackupError to refuse one, and asserts that
 * whatever it accepts is valid. Both must happen, or the mutations are too weak or get past no checksum.
 */
export async function fuzz(parser: string, inputs: number, parse: (dice: Dice) => unknown) {
  const counts = { accepted: 0, refused: 0 };
  for (const seed of SEEDS) {
    for (let input = 0; input < inputs; input++) {
      const [dice, before] = [new Dice(`${parser} ${seed} ${input}`), process.cpuUsage()];
      try {
        counts[(await parse(dice)) === null ? 'refused' : 'accepted']++;
      } catch (error) {
        const isRefusal = error instanceof BackupError && error.code !== 'INTERNAL';
        if (!isRefusal) throw new Error(`${parser}, seed ${seed}, input ${input}`, { cause: error });
        counts.refused++;
      }
      if (process.cpuUsage(before).user > INPUT_CPU_SECONDS_MAX * 1e6) throw new Error(`${dice.seed} took too long`);
    }
  }
  expect(Math.min(counts.accepted, counts.refused), JSON.stringify(counts)).toBeGreaterThan(inputs / 100);
  expect(process.resourceUsage().maxRSS * 1024).toBeLessThan(PEAK_BYTES_MAX);
  tally('fuzzed inputs', { [parser]: counts.accepted + counts.refused });
}

/** A copy with a few changes, half of them within the first `headBytes`. */
export function mutateBytes(sample: Buffer, dice: Dice, headBytes = 64): Buffer {
  let bytes = Buffer.from(sample);
  for (let left = dice.between(1, 3); left > 0 && bytes.length > 0; left--) {
    const at = dice.between(0, Math.min(bytes.length, dice.oneIn(2) ? headBytes : bytes.length) - 1);
    const kind = dice.between(0, 9);
    if (kind < 4) bytes[at] ^= 1 << dice.between(0, 7);
    else if (kind < 7) Buffer.from(Uint32Array.of(dice.pick(WORDS)).buffer).copy(bytes, at - (at % 4));
    else if (kind === 7) bytes = bytes.subarray(0, at);
    else {
      const piece = sample.subarray(dice.between(0, sample.length - 1)).subarray(0, dice.between(1, 40));
      bytes = Buffer.concat([bytes.subarray(0, at), piece, bytes.subarray(kind === 8 ? at : at + piece.length)]);
    }
  }
  return bytes;
}

/** The text of `sample` with one value replaced or left out, or now and then with its bytes changed. */
export function mutateJson(sample, dice: Dice): Buffer {
  if (dice.oneIn(5)) return mutateBytes(Buffer.from(JSON.stringify(sample)), dice);
  const copy = structuredClone(sample);
  const placesIn = (value) =>
    typeof value === 'object' && value
      ? Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])])
      : [];
  const places = placesIn(copy);
  const [[holder, key], [otherHolder, otherKey]] = [dice.pick(places), dice.pick(places)];
  holder[key] = dice.pick([undefined, structuredClone(otherHolder[otherKey]), dice.pick(VALUES), dice.pick(VALUES)]);
  return Buffer.from(JSON.stringify(copy));
}
