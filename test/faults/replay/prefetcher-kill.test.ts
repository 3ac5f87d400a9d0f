import { readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { restore } from '../../../src/index.js';
import { newPath, valueIn, waitUntil } from '../../operations/push/scenario.js';
import { archived, archivingCluster, note, notesIn } from '../../recovery/story.js';
import { startClusterAt } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized, tally } from '../../support/soak.js';

const RUNS = sized({ slice: 2, soak: 30 });
const SEGMENTS = sized({ slice: 12, soak: 48 });
const KILLS_MAX = sized({ slice: 3, soak: 8 });

/** The live prefetcher of the server in `dir`, and the file that it was last asked for. */
function prefetcherIn(dir: string) {
  try {
    const parent = join(dir, 'pg_stat_tmp');
    const spool = join(parent, readdirSync(parent).find((name) => name.includes('prefetch')) ?? 'none');
    const pid = Number.parseInt(readFileSync(join(spool, 'owner'), 'utf8'), 10);
    const request = readdirSync(spool).includes('request') ? readFileSync(join(spool, 'request'), 'utf8') : '';
    return readlinkSync(`/proc/${pid}/cwd`) === dir ? { pid, request } : null;
  } catch {
    return null;
  }
}

/** Kills one prefetcher as each of `names` is asked for, or a later segment, until `signal` aborts. */
async function killPrefetchers(dir: string, names: string[], signal: AbortSignal) {
  const killed = new Set<number>();
  while (!signal.aborted && killed.size < names.length) {
    const found = prefetcherIn(dir);
    if (found && found.request.replace(/.*history.*/s, '') >= names[killed.size]) {
      try {
        process.kill(found.pid, 'SIGKILL');
        killed.add(found.pid);
      } catch (error) {
        expect(error).toMatchObject({ code: 'ESRCH' });
      }
    }
    await sleep(2);
  }
  return killed.size;
}

test.for(SEEDS)(
  'replay ends at the same LSN wherever its prefetcher is killed (seed %i)',
  { timeout: sized({ slice: 180_000, soak: 3_600_000 }) },
  async (seed) => {
    const dice = new Dice(`prefetcher ${seed}`);
    const { cluster, repo, backUp } = await archivingCluster();
    await backUp();
    const names = [];
    for (let n = 0; n < SEGMENTS; n++) {
      await note(cluster, `note ${n}`);
      names.push(await valueIn(cluster, 'pg_walfile_name(pg_switch_wal())'));
    }
    await note(cluster, 'last');
    const last = await archived(cluster);
    const notes = await notesIn(cluster);
    await cluster.stop('immediate');
    const endLsn = `0/${(Number.parseInt(last.slice(-8), 16) + 1).toString(16).toUpperCase()}00000`;

    for (let run = 0; run < RUNS; run++) {
      const { dir } = await restore({ dir: await newPath(), repo, readers: 1, noRecover: true });
      // The first dies as it starts, before it is asked for anything.
      const moments = ['', ...Array.from({ length: KILLS_MAX - 1 }, () => dice.pick(names)).sort()];
      const recovered = new AbortController();
      const killing = killPrefetchers(dir, moments, recovered.signal);
      const server = await startClusterAt(dir)
        .then(async (server) => waitUntil(server, 'NOT pg_is_in_recovery()').then(() => server))
        .finally(() => recovered.abort());
      const kills = await killing;

      expect(kills).toBeGreaterThan(0);
      expect(readFileSync(join(dir, 'pg_wal/00000002.history'), 'utf8').split('\t')[1]).toBe(endLsn);
      expect(await notesIn(server)).toEqual(notes);
      tally('prefetcher killed during replay', { recoveries: 1, kills });
      await server.remove();
      rmSync(dir, { recursive: true, maxRetries: 5 });
    }
  },
);
