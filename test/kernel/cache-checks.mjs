import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { cachedBytes } from '../../dist/io/page-cache.js';
import { evictOwnFile, MIB, run, writeColdFile } from './guest.mjs';

const SOURCE = '/data/source';
const COLD_FILES = [1, 2, 3].map((n) => `${SOURCE}/cold-${n}`);
const COLD_FILE_BYTES = 256 * MIB;
const WARM_INSIDE = `${SOURCE}/warm`;
const WARM_OUTSIDE = '/data/warm';
const WARM_FILE_BYTES = 16 * MIB;

export const cacheChecks = {
  async 'a push of more data than memory leaves warm files cached and cold ones cold'() {
    const { mode, shares, figures } = await pushAfterWarming('/data/repository-direct');
    assert.equal(mode, 'direct');
    assert.deepEqual(shares, { inside: 1, outside: 1, cold: 0 });
    return figures;
  },

  async 'the same push with --io buffered evicts a warm file'() {
    const { mode, shares, figures } = await pushAfterWarming('/data/repository-buffered', '--io', 'buffered');
    assert.equal(mode, 'buffered');
    assert(shares.outside < 0.5, figures);
    return figures;
  },
};

async function pushAfterWarming(repository, ...options) {
  if (!existsSync(SOURCE)) await writeSource();
  for (const path of [WARM_INSIDE, WARM_OUTSIDE]) {
    // Read exactly once, so that both pushes find the pages equally young.
    evictOwnFile(path);
    readFileSync(path);
    assert.equal(await cachedShare([path]), 1);
  }
  const output = run(
    'node',
    'dist/bundle/main.js',
    'push',
    SOURCE,
    '--repo',
    repository,
    '--config=/dev/null',
    '--json',
    ...options,
  );
  const { io, bytesRead } = JSON.parse(output);
  assert(bytesRead > totalmem(), 'the push must read more than fits in memory');
  const shares = {
    inside: await cachedShare([WARM_INSIDE]),
    outside: await cachedShare([WARM_OUTSIDE]),
    cold: await cachedShare(COLD_FILES),
  };
  const percent = (share) => `${Math.round(share * 100)}%`;
  const figures =
    `read ${Math.round(bytesRead / MIB)} MiB with ${Math.round(totalmem() / MIB)} MiB of memory; cached afterwards: ` +
    `warm file ${percent(shares.outside)}, warm source file ${percent(shares.inside)}, the rest ${percent(shares.cold)}`;
  return { mode: io.mode, shares, figures };
}

async function writeSource() {
  mkdirSync(SOURCE);
  for (const path of COLD_FILES) await writeColdFile(path, COLD_FILE_BYTES);
  for (const path of [WARM_INSIDE, WARM_OUTSIDE]) await writeColdFile(path, WARM_FILE_BYTES);
}

async function cachedShare(paths) {
  const uses = await Promise.all(paths.map((path) => cachedBytes(path)));
  return uses.reduce((sum, use) => sum + use.cachedBytes / use.bytes, 0) / uses.length;
}
