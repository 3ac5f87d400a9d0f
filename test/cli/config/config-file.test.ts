import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { COMMANDS } from '../../../src/cli/commands/index.js';
import { applyConfig } from '../../../src/cli/config/apply-config.js';
import { readConfigFiles, usualConfigPaths } from '../../../src/cli/config/config-files.js';
import { REPOSITORY_KEYS } from '../../../src/cli/config/named-repository.js';
import { resolveRepository } from '../../../src/repository/input.js';
import { tempDir } from '../../support/temp.js';
import { refusal } from '../refusal.js';

/** What a command gets from files /etc0/c.toml, /etc1/c.toml and so on. */
function configure(name, texts, given = {}, flags = {}) {
  const files = [texts].flat().map((text, index) => ({ path: `/etc${index}/c.toml`, bytes: Buffer.from(text) }));
  const command = COMMANDS.find((one) => one.name === name);
  return applyConfig(command, { files, given, flags, commands: COMMANDS });
}

const TWO = '[repo.near]\nurl = "near"\n[repo.far]\nurl = "s3://b/p"\nkey-file = "far.key"\n';
const FAR = 's3://b/p?key-file=%2Fetc0%2Ffar.key';

test('a flag beats the later file, whose top beats the earlier file, and a section beats its own top', () => {
  const system = 'readers = 1\nio = "direct"\nsource = "a"\nkeep-last = 3\n[push]\nreaders = 2\nchanges = "wal"';
  const user = 'changes = "content"\nmax-memory = "1.5 GiB"\nquiet = "yes"\n[verify]\nio = "buffered"';
  expect(configure('push', [system, user], { source: 'b' }).settings).toEqual({
    readers: 2,
    io: 'direct',
    source: 'b',
    changes: 'content',
    maxMemory: 1.5 * 2 ** 30,
    quiet: true,
  });
});

test.each([
  ['every configured one, in order', TWO, undefined, ['/etc0/near', FAR]],
  ['the repo key', `repo = "far"\n${TWO}`, undefined, [FAR]],
  ["a section's list", `${TWO}[push]\nrepo = [\n "far",\n "../other",\n]`, undefined, [FAR, '/other']],
  ['--repo', `repo = "far"\n${TWO}`, ['near', './far'], ['/etc0/near', './far']],
  ['a name from the other file', [TWO, 'repo = "near"'], undefined, ['/etc0/near']],
  [
    "the later file's section, whole",
    [TWO, '[repo.far]\nurl = "~/far"'],
    undefined,
    ['/etc0/near', `${homedir()}/far`],
  ],
  ['a bare word while no name is configured', 'repo = "backups"', undefined, ['/etc0/backups']],
  ['a URL with a relative key file', 'repo = "s3://b/p?key-file=far.key"', undefined, [FAR]],
])('the repositories can be %s', (_, texts, repo, expected) => {
  expect(configure('push', texts, repo && { repo }).settings.repo).toEqual(expected);
});

test('the settings of a repository reach the library whatever characters they hold', () => {
  const word = fc.string({ unit: fc.constantFrom(...'a &?#%=+é"\\'), minLength: 1 }).map((text) => `/x${text}`);
  const property = fc.property(word, word, (dir, key) => {
    const text = `[repo.a]\nurl = ${JSON.stringify(dir)}\nkey-file = ${JSON.stringify(key)}\noptional = "on"`;
    const { place, ...rest } = resolveRepository(configure('push', text).settings.repo[0], {});
    expect([decodeURIComponent(new URL(place).pathname), rest]).toEqual([
      dir,
      { secret: { keyFile: key }, isKeyStated: true, optional: true },
    ]);
  });
  fc.assert(property, { seed: 1 });
});

test("a repository's key yields only to a flag that can mean no other repository", () => {
  const flags = { keyFile: ['k'] };
  expect(configure('push', TWO, { repo: ['far'], keyFile: 'k' }, flags).settings.repo).toEqual(['s3://b/p']);
  expect(configure('push', TWO, { repo: ['far'], keyFile: 'k' }).settings.repo).toEqual([FAR]);
  expect(configure('push', TWO, { keyFile: 'k' }, flags).settings.repo).toEqual(['/etc0/near', FAR]);
});

test("a shared key file is relative to its file, and yields to the environment's passphrase", () => {
  expect(configure('list', 'key-file = "k"').settings).toEqual({ keyFile: '/etc0/k' });
  expect(configure('list', 'key-file = "k"', { passphrase: 'p' }).settings).toEqual({ passphrase: 'p' });
});

test('a named repository that is given by its URL has its key, unless another is given', () => {
  expect(configure('push', TWO, { repo: ['s3://b/p/'] }).settings.repo).toEqual([FAR.replace('p?', 'p/?')]);
  expect(configure('push', TWO, { repo: ['s3://b/p'], keyFile: 'k' }).settings.repo).toEqual(['s3://b/p']);
});

test('copy --to takes a name, and copies from the other configured repository', () => {
  expect(configure('copy', TWO, { to: 'far' }).settings).toMatchObject({ repo: ['/etc0/near'], to: FAR });
});

test("a named destination has the key that a push would give it, not the source's", () => {
  expect(refusal(() => configure('copy', TWO, { to: 'near' })).message).toContain('[repo.near] has no key-file');
  expect(configure('copy', `key-file = "none"\n${TWO}`, { to: 'near' }).settings).toMatchObject({
    repo: [FAR],
    to: '/etc0/near',
    toKeyFile: 'none',
  });
  expect(configure('copy', `key-file = "k"\n${TWO}`, { to: 'near' }).settings.toKeyFile).toBe('/etc0/k');
  expect(configure('copy', TWO, { to: 'near', passphrase: 'p' }).settings.toPassphrase).toBe('p');
});

test.each([
  ['a byte order mark and CRLF', (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}`],
  ['CR', (text) => text.replaceAll('\n', '\r')],
  ['UTF-16', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')],
  ['big-endian UTF-16', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()],
  ['Latin-1 in a comment', (text) => Buffer.from(`# café\n${text}`, 'latin1')],
])('a file saved with %s reads the same', (_, save) => {
  expect(configure('push', save(`readers = 2\n${TWO}`))).toEqual(configure('push', `readers = 2\n${TWO}`));
});

test.each([
  ['# readers\n\nreaderz = 2', '3: unknown key "readerz"', 'did you mean readers?'],
  ['[prune]\nkeep_last = 2', '2: unknown key "keep_last" in [prune]', 'did you mean keep-last?'],
  ['io = "auto"\n[repos.a]\nurl = "/a"', '2: unknown section "repos"', 'did you mean repo?'],
  [`${TWO}regoin = "x"`, '6: unknown key "regoin" in [repo.far]', 'did you mean region?'],
  ['[push]\nreaders = 1\n[verify]\nreaders = 0\n# readers', '4: cannot use verify.readers: it is less than 1', '1 or'],
  ['[restore]\ndelta = true', '2: delta belongs to one run', 'give --delta on the command line'],
  ['config = "other"', '1: config belongs to one run', 'give --config'],
  ['[list]\nkeep-last = 1', '2: list has no option keep-last', '[prune]'],
  ['region = "x"', '1: region is a setting of one repository', '[repo.NAME]'],
  [`${TWO}readers = 2`, '6: readers is not a setting of a repository', 'above the first section'],
  ['[repo]\nurl = "/a"', '2: this setting belongs to no repository', '[repo.NAME]'],
  ['[repo.1]\nurl = "/a"', '1: this cannot be the name of a repository', 'letter'],
  ['[repo.a]\noptional = true', '1: [repo.a] has no url', 'add url'],
  ['[repo.a]\nurl = "s3:/b"', '2: cannot use repo.a.url: it looks like a mistyped URL', 's3://'],
  [
    '[repo.a]\nurl = "/a"\nregion = "x"',
    '1: cannot use repo.a: region is not a setting of a directory',
    'check its url',
  ],
  ['[repo.a]\nurl = "s3://b?region=x"\nregion = "y"', '1: cannot use repo.a: region is in its url too', 'keep one'],
  [`repo = "nera"\n${TWO}`, '1: cannot use repo: it is not the name of a configured repository (near, far)', 'near?'],
  ['repo = []', '1: cannot use repo: it is an empty list', 'leave the line out'],
  ['readers = [\n1,\n]', '1: cannot use readers: it is a list, and takes one value', 'brackets'],
  ['keep-wal = 7', '1: cannot use keep-wal: it has no unit', '7d'],
  [Buffer.from('repo = "/café"', 'latin1'), '1: cannot use repo: it is not UTF-8', 'UTF-8'],
  ['[prune]\n\nkeep-within = 14d', '3: not valid TOML', 'in quotes'],
  ['source = “a”', '1: not valid TOML', 'straight'],
  ['io = "auto"\nio = "auto"', '2: not valid TOML', 'only once'],
])('%j is refused with its line', (text, message, hint) => {
  const error = refusal(() => configure('push', text));
  expect(error.message).toContain(`/etc0/c.toml:${message}`);
  expect(error.hint).toContain(hint);
});

test.each([
  'passphrase = "hunter2"',
  'passphrase = hunter2',
  'dbname = "password=x hunter2\nio = 1',
  'readers = "hunter2"',
  '[repo.a]\nurl = "s3://id:hunter2@bucket"',
  '[repo.a]\nurl = "s3://b"\nsecret-access-key = "hunter2"',
  `hunter2${'A'.repeat(36)}="x"`,
])('the refusal of %j does not repeat the secret', (text) => {
  const { message, hint, cause } = refusal(() => configure('push', text));
  expect(`${message} ${hint} ${cause}`).not.toContain('hunter2');
});

test('any mixture of lines is either read or refused as wrong usage', () => {
  const key = fc.constantFrom(
    ...REPOSITORY_KEYS,
    'repo',
    'push',
    'json',
    '__proto__',
    'constructor',
    'repo.a.url',
    '""',
  );
  const value = fc.constantFrom('1', 'nan', '"a"', '"%"', '"s3://b?ca-file=%"', '[[1]]', '{a={}}', '2026-01-01', '"""');
  const line = fc.oneof(
    fc.tuple(key, value).map((pair) => pair.join(' = ')),
    fc.constantFrom('[repo.a]\nurl = "s3://b"', '[repo.a.b]', '[[repo]]', '[push]', '[repo]'),
  );
  const property = fc.property(fc.array(line, { maxLength: 3 }), (lines) => {
    try {
      configure('push', lines.join('\n'));
    } catch (error) {
      expect(error).toMatchObject({ code: 'USAGE', message: expect.stringMatching(/^\/etc0\/c\.toml/) });
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test('the example in the manual is valid, and the manual has every key of a repository', async () => {
  const page = await readFile(new URL('../../../docs/reference.md', import.meta.url), 'utf8');
  const { repositories } = configure('prune', /```toml\n(.*?)```/s.exec(page)[1]);
  expect(repositories.map(({ name }) => name)).toEqual(['local', 'offsite']);
  for (const key of REPOSITORY_KEYS) expect(page).toContain(`\`${key}\``);
});

test('a usual file may be absent, but a named, broken or oversized one is an error', async () => {
  const dir = await tempDir();
  const at = (name) => join(dir, name);
  await writeFile(at('full'), '#'.repeat(65536));
  await writeFile(at('over'), '#'.repeat(65537));
  await symlink(at('absent'), at('dangling'));
  await mkdir(at('folder'));
  expect(usualConfigPaths({ XDG_CONFIG_HOME: dir })).toEqual([
    '/etc/direct-backup/config.toml',
    at('direct-backup/config.toml'),
  ]);
  expect(readConfigFiles(undefined, [at('absent'), at('full')]).map(({ path }) => path)).toEqual([at('full')]);
  expect(readConfigFiles('/dev/null', [at('full')])).toEqual([]);
  expect(refusal(() => readConfigFiles(at('absent'), [])).message).toContain('does not exist');
  expect(refusal(() => readConfigFiles(undefined, [at('dangling')])).message).toContain('does not exist');
  expect(refusal(() => readConfigFiles(undefined, [at('folder')])).message).toContain('is a directory');
  expect(refusal(() => readConfigFiles(at('over'), [])).message).toContain('larger than 64 KiB');
});

test.each(['"100:80%, 500:50%, 1000:20%"', '["100:80%", "500:50%", "1000:20%"]', '[100, 500, 1000]'])(
  'tiers = %s are the usual three',
  (value) => {
    expect(configure('backpressure', `[backpressure]\ntiers = ${value}`).settings.tiers).toEqual([
      { segments: 100, percent: 80 },
      { segments: 500, percent: 50 },
      { segments: 1000, percent: 20 },
    ]);
  },
);

test.each([
  ['baseline = 500', 'it has no unit'],
  ['floor = "2,5%"', 'decimals are written with a point'],
  ['exempt-user = "monitor, admin"', 'a comma can part names or belong to one'],
])('%s is refused rather than misread', (line, why) => {
  expect(() => configure('backpressure', `[backpressure]\n${line}`)).toThrow(why);
});
