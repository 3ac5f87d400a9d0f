import { existsSync } from 'node:fs';
import { expect, test } from 'vitest';
import { COMMANDS } from '../../src/cli/commands/index.js';
import * as library from '../../src/index.js';
import { OPTION_NAMES, SHARED_NAMES } from '../../src/library/option-names.js';
import { defaultRepositoryPath } from '../../src/repository/host-state.js';
import { newPath } from '../cli/scenario.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { describeTree, treeOf } from '../support/trees.js';

const { push, restore, list, verify, prune, copy } = library;
const CALLS = { ...library };
const TAKE_A_PATH = ['openDirect', 'createDirectReadStream'];
const usage = (message: string, hint = '') => ({
  code: 'USAGE',
  message: expect.stringContaining(message),
  hint: expect.stringContaining(hint),
});

test('repo and repos are one option, as a single repository or a list', async () => {
  const [dir, repo, target] = [await treeOf({ file: 'text' }), await newPath('repo'), await newPath('restored')];
  const storage = new MemoryStorage();
  const { id } = await push({ dir, repo, pace: 'off' });
  await push({ dir, repos: storage, pace: 'off' });

  expect(existsSync(defaultRepositoryPath())).toBe(false);
  for (const where of [{ repos: [repo] }, { repos: repo }, { repo: [{ repo }] }])
    expect((await list(where)).backups).toMatchObject([{ id }]);
  expect((await list({ repo: storage })).backups).toHaveLength(1);
  await restore({ dir: target, repos: [repo], pace: 'off' });
  expect(describeTree(target)).toEqual(describeTree(dir));
});

test('several repositories, none, or both names are refused where one would have to be picked', async () => {
  await expect(prune({ repos: ['/a', '/b'] })).rejects.toMatchObject(usage('one repository at a time'));
  await expect(prune({ repos: [] })).rejects.toMatchObject(usage('one repository at a time'));
  await expect(verify({ repo: '/a', repos: ['/b'] })).rejects.toMatchObject(usage('both repo and repos'));
});

test.each(Object.keys(OPTION_NAMES))(
  '%s refuses an option that it does not have, without showing its value',
  async (name) => {
    const options = { pasphrase: 'hunter2' };
    const call = async () => CALLS[name](...(TAKE_A_PATH.includes(name) ? ['/path'] : []), options);
    const error = await call().catch((thrown) => thrown);
    expect(error).toMatchObject(usage(`${name} has no option "pasphrase"`));
    expect(error.message + error.hint).not.toContain('hunter2');
  },
);

test.each([
  [() => prune({ keep_within: '14d' }), 'did you mean keepWithin?'],
  [() => prune({ dryrun: true }), 'did you mean dryRun?'],
  [() => list({ repository: '/a' }), 'did you mean repos?'],
  [() => push({ dir: '/a', repos: [{ repo: '/b', keyfile: '/k' }] }), 'did you mean keyFile?'],
  [() => copy({ repo: '/a', to: { repo: '/b', password: 'p' } }), 'did you mean passphrase?'],
  [() => list({ repo: { url: '/a' } }), 'repo'],
  [() => list({ repo: null }), 'a URL'],
  [() => list('/a'), 'pass one'],
])('%s names what was meant', (call, hint) => expect(call()).rejects.toMatchObject(usage('', hint)));

test("a command's options are its call's, but for those that it translates", () => {
  const calls = { export: 'exportBackup', bench: 'benchReads', key: 'keyAdd', 'patroni-bootstrap': 'restore' };
  const translated = {
    drill: ['dbname'],
    status: ['prometheus'],
    'patroni-bootstrap': ['cloneFrom'],
    setup: ['install', 'yes', 'dryRun', 'restart', 'backpressure', 'force'],
    backpressure: ['exemptUser', 'release', 'trace'],
  };
  for (const { name, options } of COMMANDS.filter((command) => command.options.length > 0)) {
    const names = OPTION_NAMES[calls[name] ?? name.replace(/-(.)/, (_, letter) => letter.toUpperCase())];
    const known = [...names, ...SHARED_NAMES, 'repo', 'confine', ...(translated[name] ?? [])];
    expect(
      options.filter((option) => !known.includes(option)),
      name,
    ).toEqual([]);
  }
});
