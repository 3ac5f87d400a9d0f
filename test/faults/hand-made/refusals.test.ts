import { expect, test } from 'vitest';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { MIB } from '../../support/trees.js';
import { directory, file, forge, linesOf, link, SOURCE, site, VERSION_NAME } from './forge.js';

/** The test's whole process, which has also built the repositories. */
const PEAK_BYTES_MAX = 1024 * MIB;

const inTablespace = (location, ...entries) => ({
  cluster: { tablespaces: [{ oid: 5, location }] },
  tree: [directory('pg_tblspc'), ...entries],
});
const withLayer = (change, size = 6) => ({
  tree: [(layer) => linesOf({ type: 'file', path: 'x', size }, { layers: [change(layer)].flat() })],
});
const withExtent = (change) => withLayer((layer) => ({ ...layer, extents: change(layer.extents[0]) }));
const withLastChunk = (times, recipe) => ({
  ...recipe,
  contents: (sound) => ({ ...sound, tree: [...sound.tree, ...Array(times).fill(sound.tree.at(-1))] }),
});

/** What each backup holds, and words of the refusal. */
const FORGERIES = {
  'a path that climbs out': [() => ({ tree: [file('../outside/keep')] }), 'path is not valid'],
  'a path that climbs out later': [() => ({ closing: [file('global/../../outside/keep')] }), 'path is not valid'],
  'an absolute path': [({ outside }) => ({ tree: [file(`${outside}/keep`)] }), 'path is not valid'],
  'a NUL in a path': [() => ({ tree: [file('x\0y')] }), 'path is not valid'],
  'an endless path': [() => ({ tree: [file('x'.repeat(500_000))] }), 'path is not valid'],
  'a file with an empty path': [() => ({ tree: [file('')] }), 'twice'],
  'a file twice': [() => ({ tree: [file('x'), file('x', 'other')] }), 'twice'],
  'a file below a link': [({ outside }) => ({ tree: [link('x', outside), file('x/keep')] }), 'out of place'],
  'a link and a file of one name': [
    ({ outside }) => ({ tree: [link('x', `${outside}/keep`), file('y')], closing: [file('x')] }),
    'twice',
  ],
  'a link and a directory of one name': [
    ({ outside }) => ({ tree: [link('x', outside), file('y')], closing: [directory('x'), file('x/keep')] }),
    'twice',
  ],
  'a link and a directory whose names are two spellings of the same bytes': [
    ({ outside }) => ({ tree: [link('é', outside), directory('\udcc3\udca9'), file('\udcc3\udca9/keep')] }),
    'path is not valid',
  ],
  'an owner that no system has': [() => ({ tree: [file('x', 'x', { uid: 2 ** 40 })] }), 'uid is not valid'],
  'the mode of a device': [() => ({ tree: [file('x', 'x', { mode: 0o60666 })] }), 'mode is not valid'],
  'a file of its own choice in a tablespace': [
    ({ space }) => inTablespace(space, directory('pg_tblspc/5'), file('pg_tblspc/5/authorized_keys')),
    'out of place',
  ],
  "another version's directory in a tablespace": [
    ({ space }) => inTablespace(space, directory('pg_tblspc/5'), directory('pg_tblspc/5/PG_15_202209061')),
    'out of place',
  ],
  "a link for a tablespace's directory": [
    ({ space, outside }) => inTablespace(space, directory('pg_tblspc/5'), link(`pg_tblspc/5/${VERSION_NAME}`, outside)),
    'out of place',
  ],
  'a tablespace that climbs out of the data directory': [
    () => inTablespace('/original/data/../escaped'),
    'location is not valid',
  ],
  'a relative tablespace': [() => inTablespace('../outside'), 'location is not valid'],
  'a path for an OID': [
    ({ space }) => ({ cluster: { tablespaces: [{ oid: '../../outside', location: space }] } }),
    'oid is not valid',
  ],
  'one OID twice': [
    ({ space }) => ({ cluster: { tablespaces: [space, `${space}/2`].map((location) => ({ oid: 5, location })) } }),
    'postgres is not valid',
  ],
  'a source with slashes': [() => ({ summary: { source: { id: '../x', name: null } } }), 'describes another backup'],
  'a source name with a command': [
    () => ({ summary: { source: { id: SOURCE, name: "a/'; id\n" } } }),
    'name is not valid',
  ],
  'a pack id with slashes': [() => withExtent(([, ...place]) => [['../../keep', ...place]]), 'is not valid'],
  'an extent far beyond any pack': [() => withExtent(([id, , bytes]) => [[id, 2 ** 52, bytes]]), 'is not valid'],
  'an extent beyond its pack': [() => withExtent(([id, , bytes]) => [[id, 2 ** 32 - 1, bytes]]), 'wrong size'],
  'an extent that overlaps the frame before': [
    () => withExtent(([id, at, bytes]) => [[id, at - 1, bytes]]),
    'the frame at byte',
  ],
  'an index of 4 GiB': [
    () => withLayer((layer) => ({ ...layer, index: [layer.index[0], 32, 2 ** 32 - 1] })),
    'is asked of it',
  ],
  'a thousand layers': [() => withLayer((layer) => Array(1000).fill(layer)), 'layers is not valid'],
  'a file longer than its pages': [() => withLayer((layer) => layer, 128 * MIB), 'leave out a page'],
  'a file of 64 TiB without its spans': [() => withLayer((layer) => layer, 2 ** 46), 'is not valid'],
  'a file of a petabyte': [() => withLayer((layer) => layer, 2 ** 50), 'size is not valid'],
  'a file whose spans never end': [
    () =>
      withLastChunk(100_000, {
        tree: [
          () => linesOf({ type: 'file', path: 'x', size: 2 ** 46 }),
          (layer) => `${JSON.stringify({ layers: [layer], padding: 'x'.repeat(1_000_000) })}\n`,
        ],
      }),
    'too long',
  ],
  'a list that repeats a chunk without end': [
    () => withLastChunk(200_000, { tree: [() => linesOf(file('x', '', { size: 0 })) + linesOf(link('y', 'x'))] }),
    'twice',
  ],
  'a pg_control of 128 MiB': [
    () => ({ closing: [file('global/pg_control', 'x', { size: 128 * MIB })] }),
    'with 134217728 bytes',
  ],
  'a line nested half a million deep': [
    () => ({ tree: [() => `${'['.repeat(500_000)}${']'.repeat(500_000)}\n`] }),
    'is not valid',
  ],
  'a manifest nested a hundred million deep': [() => ({ contents: () => Buffer.alloc(100 * MIB, '[') }), 'values'],
  'a manifest that expands beyond its limit': [() => ({ contents: () => Buffer.alloc(129 * MIB) }), 'holds more than'],
  'WAL segments of no size': [() => ({ cluster: { walSegmentSize: 0 } }), 'walSegmentSize is not valid'],
  'a need for all the WAL there can be': [
    () => ({ cluster: { archivedUntilLsn: 'FFFFFFFF/0' } }),
    'postgres is not valid',
  ],
  'a time that is none': [() => ({ cluster: { stopTime: '2026-01-01T00:00:00 +01' } }), 'stopTime is not valid'],
};

const otherUses = new Dice(`hand-made ${SEEDS}`).deal([['delta'], ['export'], ['verify'], [], [], []]);

test('the backup that the forgeries start from is sound', async () => {
  const { uses, space, expectUntouched } = await site();
  const repo = await forge(inTablespace(space, directory('pg_tblspc/5'), directory(`pg_tblspc/5/${VERSION_NAME}`)));
  expect(await uses.restore(repo)).toMatchObject({ files: 3, tablespaces: [{ location: space }] });
  expect(await uses.delta(await forge())).toMatchObject({ files: 3 });
  expect((await uses.export(repo)).bytesWritten).toBeGreaterThan(0);
  for (const use of [uses.verify, uses.copy]) expect(await use(repo)).toMatchObject({ problems: [] });
  expectUntouched();
});

test.each(Object.keys(FORGERIES))(
  'a backup with %s is refused, in bounded memory and with no write outside',
  async (name) => {
    const [recipeFor, words] = FORGERIES[name];
    const names = sized({
      slice: ['restore', ...otherUses.next().value],
      soak: ['restore', 'delta', 'export', 'verify', 'copy'],
    });
    for (const use of names) {
      const place = await site();
      const running = place.uses[use](await forge(recipeFor(place)));
      const message = expect.stringContaining(words);
      if (use === 'verify') expect(await running).toMatchObject({ ok: false, problems: [{ message }] });
      // A copy reads the manifest, and moves the packs as they are.
      else if (use === 'copy')
        for (const problem of (await running).problems) expect(problem).toMatchObject({ message });
      else await expect(running, use).rejects.toMatchObject({ name: 'BackupError', code: 'OBJECT_DAMAGED', message });
      place.expectUntouched();
    }
    expect(process.resourceUsage().maxRSS * 1024).toBeLessThan(PEAK_BYTES_MAX);
    tally('hand-made repositories', { forgeries: 1, refusals: names.length });
  },
);
