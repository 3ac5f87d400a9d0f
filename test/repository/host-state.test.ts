import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { saveHostState } from '../../src/repository/host-state.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';

test("the directories made in a home are its owner's, even when root makes them", async () => {
  const home = await makeOwnedScratch('home', await tempDir());
  await saveHostState(join(home, '.local/state/note'), 'text');
  const owners = ['.local', '.local/state'].map((path) => statSync(join(home, path)).uid);
  expect(owners).toEqual(Array(2).fill(statSync(home).uid));
});
