import { createSecretKey } from 'node:crypto';
import { expect, test } from 'vitest';
import { init, keyAdd, keyList, list } from '../../../src/index.js';
import { KeyRing } from '../../../src/repository/keys/key-ring.js';
import { loadSecret } from '../../../src/repository/keys/secret.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { noise } from '../../support/trees.js';
import { codeOf, encrypted, keyFileOf, MARKER, slotsIn } from './story.js';

const KEY = noise(32).toString('hex');
const TWO_LINES = `${KEY.slice(0, 40)}\n${KEY.slice(40)}`;
const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, 'utf16le');
const load = async (content: string | Buffer) => loadSecret({ keyFile: await keyFileOf(content) }, () => {});
const opens = async (repo: MemoryStorage, content: string | Buffer) =>
  codeOf(list({ repo, keyFile: await keyFileOf(content) }));

/** A repository whose only slot is for exactly these bytes, as version 0.1.0 made it. */
async function madeFor(bytes: string | Buffer, isRandom: boolean): Promise<MemoryStorage> {
  const { repo, keyFile } = await encrypted();
  const [first] = slotsIn(repo);
  const ring = new KeyRing(repo, new AbortController().signal, JSON.parse(String(repo.objects.get(MARKER).data)).id);
  const secret = await loadSecret({ keyFile }, () => {});
  const { key } = await ring.unlock(secret, null);
  await ring.add(key, { ...secret, material: { bytes: createSecretKey(Buffer.from(bytes)), isRandom } }, null);
  repo.objects.delete(first);
  return repo;
}

test.each([
  ['a byte order mark', (key) => `\ufeff${key}\n`],
  ['CRLF', (key) => `${key}\n`.replaceAll('\n', '\r\n')],
  ['blanks around each line', (key) => key.replace(/.+/g, ' \t$&\u00a0 ')],
  ['blank lines around it', (key) => `\n \n${key}\n\n \n`],
  ['UTF-16', (key) => utf16(`${key}\n`.replaceAll('\n', '\r\n'))],
  ['big-endian UTF-16', (key) => utf16(`${key} \n`).swap16()],
])('a key file with %s is the same key, whichever of the two made the repository', async (_, save) => {
  for (const [maker, opener] of [
    [`${KEY}\n`, save(KEY)],
    [save(TWO_LINES), TWO_LINES],
  ]) {
    const options = { repo: new MemoryStorage(), keyFile: await keyFileOf(maker) };
    await init(options);
    expect(await opens(options.repo, opener)).toBe('ok');
    expect(JSON.parse(String(options.repo.objects.get(slotsIn(options.repo)[0]).data)).scrypt).toBeNull();
  }
});

test.each(['efbbbf', 'fffe', 'feff', '2009', '0d0a'])(
  'a binary key that starts with %s is used whole',
  async (start) => {
    for (let seed = 0; seed < 20; seed++) {
      const bytes = Buffer.concat([Buffer.from(start, 'hex'), noise(30, seed), Buffer.from('\r\n  ')]);
      expect((await load(bytes)).material.bytes.export()).toEqual(bytes);
    }
  },
);

test.each([['\ufeff'], ['\ufeff \r\n'], [' \n \n'], [utf16('\r\n')]])('%j is an empty key file', async (content) => {
  const [repo, keyFile, sound] = [new MemoryStorage(), await keyFileOf(content), await encrypted()];
  await expect(init({ repo, keyFile })).rejects.toMatchObject({
    code: 'KEY_UNUSABLE',
    message: expect.stringContaining('is empty'),
  });
  expect(repo.objects.size).toBe(0);
  expect(await opens(sound.repo, content)).toBe('KEY_UNUSABLE');
  expect(await codeOf(keyAdd({ ...sound, newKeyFile: keyFile }))).toBe('KEY_UNUSABLE');
});

test.each([
  ['a byte order mark', `\ufeff${KEY}`, '\r\n', KEY, true],
  ['a blank after it', `${KEY} `, '\n', KEY, false],
  ['CRLF between its lines', TWO_LINES.replace('\n', '\r\n'), '\r\n', TWO_LINES, true],
  ['UTF-16', utf16(`${KEY}\r\n`), '', KEY, true],
])(
  'what version 0.1.0 made from a file with %s opens with it, and with the clean one',
  async (_, taken, end, clean, isRandom) => {
    const repo = await madeFor(taken, isRandom);
    expect(await opens(repo, Buffer.concat([Buffer.from(taken), Buffer.from(end)]))).toBe('ok');
    expect(await opens(repo, `${clean}\n`)).toBe('ok');
    if (isRandom) expect(await opens(repo, clean.replace(/^./, 'x'))).toBe('KEY_WRONG');
  },
);

test('what it made from any other file opens with that, after which the clean one can be added', async () => {
  const odd = `\n\n\t${KEY}\t\t`;
  const options = { repo: await madeFor(odd, true), keyFile: await keyFileOf(odd) };
  await keyAdd({ ...options, newKeyFile: await keyFileOf(KEY) });
  expect((await keyList(options)).keys).toHaveLength(2);
  expect(await opens(options.repo, KEY)).toBe('ok');
  expect(await opens(await madeFor('\ufeff', false), '\ufeff\r\n')).toBe('ok');
});
