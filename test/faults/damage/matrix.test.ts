import { basename } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { forget, pin, prune, verify } from '../../../src/index.js';
import { parseLsn } from '../../../src/postgres/wal/lsn.js';
import { segmentName, segmentsBetween } from '../../../src/postgres/wal/segment.js';
import { cloneOf } from '../../repository/keys/story.js';
import { runCli } from '../../support/cli.js';
import { Dice } from '../../support/dice.js';
import { IS_SOAK, SEEDS, sized, tally } from '../../support/soak.js';
import { MIB } from '../../support/trees.js';
import { HARMS, KINDS } from './harms.js';
import { asDirectory, restoredFiles, stockRepositories } from './stock.js';

const ROUNDS = sized({ slice: 1, soak: 2 });
/** Nothing else in the repository tells of these, so one that is deleted might never have been there. */
const UNREFERENCED = ['.backup file', '.partial file', 'job record', 'drill record', 'mark'];
const READ_BY_RESTORE = ['marker', 'key slot', 'manifest', 'meta pack', 'data pack', 'WAL segment', 'history file'];

let stock: Awaited<ReturnType<typeof stockRepositories>>;
const soundFiles = new Map();

beforeAll(async () => {
  stock = await stockRepositories();
});

const namesOf = (repo, kind) => [...repo.objects.keys()].filter((name) => KINDS[kind].test(name)).sort();
const objectsIn = ({ problems }) => problems.map(({ object }) => object).sort();

/** The segments that a backup needs from the archive. */
function neededBy({ timeline, startLsn, archivedUntilLsn }) {
  const segments = segmentsBetween(timeline, parseLsn(startLsn), parseLsn(archivedUntilLsn), MIB);
  return segments.map((segment) => segmentName(segment, MIB));
}

/** From the first that a backup needs, and without the newest. */
function segmentsInUse(repo) {
  const [first] = neededBy(stock.clusters[0]);
  return namesOf(repo, 'WAL segment')
    .filter((name) => basename(name) >= first)
    .slice(0, -1);
}

function harmed(cipher, harm, name, dice?) {
  const repo = cloneOf(stock[cipher].repo);
  const changed = HARMS[harm](repo.objects, name, dice);
  for (const one of changed)
    expect(repo.objects.get(one)?.data.equals(stock[cipher].repo.objects.get(one).data)).not.toBe(true);
  return { options: { repo, keyFile: stock[cipher].keyFile }, changed };
}

async function verifyByCommand({ repo, keyFile }) {
  const key = keyFile ? ['--key-file', keyFile] : [];
  const { status, stdout } = await runCli([
    'verify',
    '--repo',
    await asDirectory(repo),
    '--readers=1',
    '--json',
    ...key,
  ]);
  const result = JSON.parse(stdout);
  expect(status).toBe(result.ok ? 0 : 3);
  return result;
}

/** Returns whether the restore succeeded, which it may only with the bytes of the sound repository. */
async function restoresRight(options, backup) {
  const files = await restoredFiles(options, backup).catch((error) => {
    expect(error.code, error.message).toMatch(/^(OBJECT_DAMAGED|WAL_MISSING|WAL_GAP|BACKUP_NOT_FOUND)$/);
    return null;
  });
  if (!files) return false;
  if (!soundFiles.has(backup)) soundFiles.set(backup, await restoredFiles({ repo: stock.plain.repo }, backup));
  expect(files).toEqual(soundFiles.get(backup));
  return true;
}

function expectAffected(result, kind, name) {
  const { backups, times, message } = result.problems.find(({ object }) => object === name);
  expect(message).toContain(name);
  expect(result.backups.filter(({ id }) => backups.includes(id)).every(({ ok }) => !ok)).toBe(true);
  if (kind === 'marker') expect(backups).toEqual(stock.ids);
  else if (kind === 'manifest') expect(backups).toEqual([basename(name)]);
  else if (kind.endsWith('pack')) expect(backups).not.toEqual([]);
  else if (kind === 'WAL segment')
    expect(backups).toEqual(stock.ids.filter((_, i) => neededBy(stock.clusters[i]).includes(basename(name))));
  else if (kind !== 'key slot') expect(backups).toEqual([]);
  if (kind === 'WAL segment' || kind === 'history file') expect(times).not.toEqual([]);
}

test('the repositories are sound, and hold no object of an unknown kind', async () => {
  for (const { repo, keyFile } of [stock.plain, stock.encrypted]) {
    expect(await verify({ repo: cloneOf(repo), keyFile, readers: 1 })).toMatchObject({ ok: true, warnings: [] });
    expect(Object.keys(KINDS).flatMap((kind) => namesOf(repo, kind))).toHaveLength(repo.objects.size);
  }
});

describe.each(SEEDS.flatMap((seed) => Object.keys(KINDS).map((kind) => [kind, seed])))(
  'a %s (seed %i)',
  (kind, seed) => {
    const dice = new Dice(`${kind} ${seed}`);
    const ciphers = kind === 'key slot' ? ['encrypted'] : ['plain', 'encrypted'];
    const nextCipher = dice.deal(ciphers);
    const byCommand = dice.pick(['flipped bit', 'truncation', 'swap']);
    const byRestore = dice.pick(Object.keys(HARMS));

    async function check(cipher, harm, isByCommand) {
      const { repo } = stock[cipher];
      const name = dice.pick(kind === 'WAL segment' ? segmentsInUse(repo) : namesOf(repo, kind));
      const { options, changed } = harmed(cipher, harm, name, dice);
      const result = await (isByCommand ? verifyByCommand(options) : verify({ ...options, readers: 1 }));

      const isNoticed = harm !== 'deletion' || !UNREFERENCED.includes(kind);
      // Where the key opens nothing, nothing beyond the first fault can be checked.
      const isLockedOut = changed.includes(stock[cipher].ownSlot);
      if (isLockedOut) expect(changed).toEqual(expect.arrayContaining(objectsIn(result)));
      else expect(objectsIn(result), `${cipher} ${name}`).toEqual(isNoticed ? changed.toSorted() : []);
      expect(result.ok).toBe(!isNoticed);
      if (isNoticed && !isLockedOut) expectAffected(result, kind, name);
      if (isNoticed && harm === 'deletion') expect(result.problems[0].message).toContain(`${name} is missing`);

      if (name.startsWith('wal/')) {
        const fetching = stock.fetch(options, basename(name));
        if (harm === 'deletion') expect(await fetching).toBeNull();
        else await expect(fetching).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
      }
      const isRestored = READ_BY_RESTORE.includes(kind) && (IS_SOAK || harm === byRestore);
      if (isRestored) {
        const { id, ok } = result.backups.find((backup) => !backup.ok && dice.oneIn(2)) ?? dice.pick(result.backups);
        const isRight = await restoresRight(options, id);
        // The reverse does not hold: a restore reads neither a pack's header nor the frames that others use.
        if (ok) expect(isRight, `${cipher} ${name} ${id}`).toBe(true);
      }
      tally('damaged objects', { [harm]: 1, 'found by verify': Number(isNoticed), restores: Number(isRestored) });
    }

    const harms = Object.keys(HARMS).filter((harm) => kind !== 'key slot' || harm !== 'deletion');
    test.each(harms)(
      'after a %s is named by verify wherever it left a trace, and gives no wrong bytes',
      async (harm) => {
        for (let round = 0; round < ROUNDS; round++) {
          for (const cipher of IS_SOAK ? ciphers : [nextCipher.next().value])
            await check(cipher, harm, round === 0 && harm === byCommand);
        }
      },
    );
  },
);

test('a deleted key slot looks like a removed key, unless it was the last', async () => {
  const { repo, ownSlot } = stock.encrypted;
  const other = namesOf(repo, 'key slot').find((name) => name !== ownSlot);
  await expect(verify(harmed('encrypted', 'deletion', ownSlot).options)).rejects.toMatchObject({ code: 'KEY_WRONG' });
  const { options } = harmed('encrypted', 'deletion', other);
  expect(await verify({ ...options, quick: true })).toMatchObject({ ok: true });
  options.repo.objects.delete(ownSlot);
  expect((await verify(options)).problems).toMatchObject([
    { object: expect.stringMatching(/^keys\//), backups: stock.ids },
  ]);
});

test('a deleted manifest is missed, even by a quick check, and prune spares its packs until it is given up', async () => {
  const [name] = namesOf(stock.plain.repo, 'manifest');
  const { options } = harmed('plain', 'deletion', name);
  const { problems, backups } = await verify({ ...options, quick: true });
  expect(problems).toMatchObject([{ object: name, backups: [stock.ids[0]] }]);
  expect(backups.filter(({ ok }) => !ok)).toMatchObject([{ id: stock.ids[0] }]);

  await expect(prune({ ...options, keepLast: 1 })).rejects.toMatchObject({
    code: 'OBJECT_DAMAGED',
    hint: expect.stringContaining(`direct-backup forget ${stock.ids[0]}`),
  });
  expect(namesOf(options.repo, 'data pack')).toEqual(namesOf(stock.plain.repo, 'data pack'));

  await forget({ ...options, backup: stock.ids[0] });
  await prune({ ...options, keepLast: 1 });
  expect(await verify({ ...options, quick: true })).toMatchObject({ ok: true });
});

test('the newest segment is missed only once a backup needs it', async () => {
  const last = neededBy(stock.clusters.at(-1)).at(-1);
  const repo = cloneOf(stock.plain.repo);
  const [needed, ...later] = namesOf(repo, 'WAL segment').filter((name) => basename(name) >= last);
  await repo.delete(later);
  expect(await verify({ repo, quick: true })).toMatchObject({ ok: true });
  await repo.delete([needed]);
  expect((await verify({ repo, quick: true })).problems).toMatchObject([
    { object: needed, backups: [stock.ids.at(-1)] },
  ]);
});

test('wal-fetch gives the right bytes or fails when the marker is damaged, and never reports a miss', async () => {
  const name = basename(segmentsInUse(stock.plain.repo)[0]);
  for (const harm of Object.keys(HARMS)) {
    const [plain, encrypted] = ['plain', 'encrypted'].map(
      (cipher) => harmed(cipher, harm, 'direct-backup.json', new Dice(harm)).options,
    );
    expect((await stock.fetch(plain, name)).equals(await stock.fetch({ repo: stock.plain.repo }, name))).toBe(true);
    await expect(stock.fetch(encrypted, name)).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
    await expect(stock.fetch(plain, '00000009.history')).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  }
});

test('a damaged mark can be set again', async () => {
  const name = namesOf(stock.plain.repo, 'mark').find((mark) => mark.startsWith('pinned/'));
  const { options } = harmed('plain', 'flipped bit', name, new Dice('mark'));
  expect(await pin({ ...options, backup: stock.ids[0] })).toMatchObject({ id: stock.ids[0] });
});
