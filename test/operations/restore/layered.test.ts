import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore } from '../../../src/index.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';
import { MIB, noise, treeOf } from '../../support/trees.js';

const PAGE = 8192;

test('layers restore in the least memory that is allowed, and a delta restore writes only what differs', async () => {
  const repo = new MemoryStorage();
  const content = noise(40 * MIB);
  const [dir, target] = [await treeOf({ big: content }), await tempDir()];
  const ids = [(await push({ dir, repos: [repo], readers: 1 })).id];
  for (const first of [0, 3]) {
    for (let page = first; page < content.length / PAGE; page += 10) content[page * PAGE]++;
    writeFileSync(join(dir, 'big'), content);
    ids.push((await push({ dir, repos: [repo], readers: 1 })).id);
  }
  const refusal = await restore({ repo, dir: target, maxMemory: 10 * MIB }).catch((error) => error);
  const maxMemory = Number(/at least (\d+)MiB/.exec(refusal.hint)[1]) * MIB;

  await restore({ repo, dir: target, maxMemory });
  expect(readFileSync(join(target, 'big')).equals(content)).toBe(true);
  for (const backup of [ids[1], ids[2]])
    expect((await restore({ repo, dir, backup, delta: true, maxMemory })).bytesWritten).toBe(512 * PAGE);
  expect(readFileSync(join(dir, 'big')).equals(content)).toBe(true);
});
