import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { readOutputMode, resolveSettings } from '../../../src/cli/options/settings.js';
import { parseReadSize, parseSize } from '../../../src/cli/options/sizes.js';
import { parseMapping } from '../../../src/cli/options/values.js';
import { formatExactBytes } from '../../../src/cli/output/format.js';
import { refusal } from '../refusal.js';

const SEEDED = { seed: 20_261_018, numRuns: 500 };

describe('sizes', () => {
  test.each([
    ['4096', 4096],
    ['20M', 20e6],
    ['20 mb', 20e6],
    [' 20MB ', 20e6],
    ['1.5GiB', 1.5 * 2 ** 30],
    ['.5Mi', 2 ** 19],
    ['4.1G', 4_100_000_000],
    ['512 bytes', 512],
    ['2tib', 2 ** 41],
    ['512Mb', 512e6],
    ['1 gigabyte', 1e9],
    ['2 gigs', 2e9],
    ['3 Mebibytes', 3 * 2 ** 20],
  ])('"%s" is %d bytes', (text, bytes) => {
    expect(parseSize(text)).toBe(bytes);
  });

  test.each([
    ['1,5G', 'write 1.5G or 15G'],
    ['20 Mbit', 'write 20MB'],
    ['20MBi', 'did you mean 20MB?'],
    ['2 gigabyts', 'did you mean 2GiB?'],
    ['20MiB/s', 'did you mean 20MiB?'],
    ['1.5', 'add a unit, as in 1.5GiB'],
    ['9000TiB', 'give a size below 8192TiB'],
  ])('"%s" is refused with "%s"', (text, hint) => {
    expect(refusal(() => parseSize(text)).hint).toBe(hint);
  });

  test.each(['', '0', '-1M', '1e6', '0x10', 'M', '1..2M', '1 2M', '5%', 'Infinity'])('"%s" is refused', (text) => {
    refusal(() => parseSize(text));
  });

  test('any size reads back from the way it is printed', () => {
    const sizes = fc.tuple(fc.integer({ min: 1, max: 1023 }), fc.nat(40)).map(([count, shift]) => count * 2 ** shift);
    fc.assert(
      fc.property(sizes, (bytes) => parseSize(formatExactBytes(bytes)) === bytes),
      SEEDED,
    );
  });

  test('any text is a whole, positive size or a usage error', () => {
    const texts = fc.string({ unit: fc.constantFrom(...'0123456789.,- kMGTiBbs/e') });
    const property = fc.property(texts, (text) => {
      try {
        return Number.isSafeInteger(parseSize(text)) && parseSize(text) > 0;
      } catch (error) {
        return error.code === 'USAGE';
      }
    });
    fc.assert(property, { ...SEEDED, numRuns: 5000 });
  });

  test.each(['4M', '4MB', '4 mb', '4MiB', '4096k', '4 megabytes'])('a read size of %s is 4 MiB', (text) => {
    expect(parseReadSize(text)).toBe(4 * 2 ** 20);
  });

  test('a read size that direct I/O cannot use is refused', () => {
    expect(refusal(() => resolveSettings(['readSize'], { readSize: ['4000000'] }, {}))).toMatchObject({
      message: 'cannot use "4000000" for --read-size: that is 4000000 bytes, and direct reads need a multiple of 4096',
      hint: 'write 3908KiB',
    });
  });

  test('what a refused read size suggests is accepted', () => {
    const units = fc.constantFrom('', 'k', 'KiB', '.3MiB');
    const property = fc.property(fc.integer({ min: 1, max: 99_999 }), units, (count, unit) => {
      fc.pre(parseSize(count + unit.replace(/k$/, 'Ki')) % 4096 !== 0);
      const { hint } = refusal(() => parseReadSize(count + unit));
      return parseReadSize(hint.replace('write ', '')) % 4096 === 0;
    });
    fc.assert(property, SEEDED);
  });
});

describe('tablespace mappings', () => {
  test('any two paths survive, with \\= for each =', () => {
    const paths = fc.string({ unit: fc.constantFrom(...'ab/= \\é') }).map((text) => `/${text}x`);
    const property = fc.property(paths, paths, (from, to) => {
      const typed = [from, to].map((path) => path.replaceAll('=', '\\=')).join('=');
      expect(parseMapping(typed)).toEqual([from, to]);
    });
    fc.assert(property, SEEDED);
  });

  test.each(['/old', '/old=', '=/new', '/a=b=/new', '/old\\=/new'])('"%s" is refused', (text) => {
    refusal(() => parseMapping(text));
  });
});

describe('settings', () => {
  test('a flag beats the environment, which fills in the rest', () => {
    const env = { DIRECT_BACKUP_REPO: '/env', DIRECT_BACKUP_MAX_MEMORY: '1GiB', DIRECT_BACKUP_IO: 'nonsense' };
    const flags = { repo: ['/flag'], io: ['buffered', 'Direct'] };
    expect(resolveSettings(['repo', 'maxMemory', 'io', 'readers'], flags, env)).toStrictEqual({
      repo: ['/flag'],
      maxMemory: 2 ** 30,
      io: 'direct',
    });
  });

  test('what belongs to one run, and an empty variable, are not read from the environment', () => {
    const env = { DIRECT_BACKUP_FULL: '1', DIRECT_BACKUP_BACKUP: '2026', DIRECT_BACKUP_READERS: '' };
    expect(resolveSettings(['full', 'backup', 'readers'], {}, env)).toStrictEqual({});
  });

  test('a bad variable is named, with the nearest choice', () => {
    expect(refusal(() => resolveSettings(['io'], {}, { DIRECT_BACKUP_IO: 'buffer' }))).toMatchObject({
      message: 'cannot use "buffer" for DIRECT_BACKUP_IO: the choices are auto, direct, buffered',
      hint: 'did you mean buffered?',
    });
  });

  test('output switches follow the environment until a flag says otherwise, and stop at --', () => {
    const env = { DIRECT_BACKUP_JSON: 'yes', DIRECT_BACKUP_QUIET: 'on', DIRECT_BACKUP_VERBOSE: '0' };
    const args = ['push', '--no-quiet', '--', '--verbose'];
    expect(readOutputMode(args, env)).toEqual({ json: true, quiet: false, verbose: false });
  });
});
