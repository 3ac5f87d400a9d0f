import { spawn } from 'node:child_process';
import type { ServedServer } from 'direct-backup';
import { ensureMinio } from '../../../scripts/install.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { announcementOf, freePort, outcomeOf, successOf } from '../../../test/support/servers/processes.js';
import { makeOwnedScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { copyContents, datasetCluster } from '../../datasets/dataset.js';
import { MIB } from '../../report/units.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { evict } from '../../support/page-cache.js';
import { sustainedRate } from '../../support/pgbench.js';
import { measureCommand } from '../../support/process-tree.js';
import { STORES, seenFromAfar } from '../../support/stores.js';
import { directBackupCommand } from '../push/contenders.js';
import { pathOfCopy } from '../push/scale.js';
import { COPIES } from '../push/scale-report.js';
import { backUp, type Place } from '../restore/live-backup.js';
import { type FirstQuery, presentServing, type ServingFigures, type ServingRound } from './report.js';

const INDEXED_QUERY = 'SELECT total FROM orders WHERE id = 12345';
const SCANNED = 'events';

/** `serve` on the distant store, beside `restore` and an ordinary directory. */
export const serve: Suite<ServingFigures> = { measure, present: presentServing };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<ServingFigures> {
  ensureMinio();
  const clusterDir = await datasetCluster('fresh', scale, scratch);
  const workDir = await makeOwnedScratch('work', scratch);
  const near = await STORES.s3(workDir);
  const far = await seenFromAfar(near);
  const below = (store: typeof far, prefix: string): Place => ({
    store: { ...store, url: store.url.replace('?', `/${prefix}?`) },
    workDir,
  });
  try {
    const dir = await makeOwnedScratch('large', scratch);
    await copyContents(clusterDir, dir);
    // No query reads the copies, so links will do.
    for (let copy = 1; copy < COPIES; copy++)
      await successOf(spawn('cp', ['-al', pathOfCopy(dir, 0), pathOfCopy(dir, copy)]));
    const largeMiB = await backUp(dir, below({ ...far, url: near.url }, 'large'));
    await removeScratch(dir);
    const smallDir = await makeOwnedScratch('small', scratch);
    await copyContents(clusterDir, smallDir);
    const smallMiB = await backUp(smallDir, below({ ...far, url: near.url }, 'small'));
    const runs: ServingRound[] = [];
    for (let round = 1; round <= rounds; round++) {
      console.error(`Round ${round} of ${rounds}`);
      const [small, large] = [below(far, 'small'), below(far, 'large')];
      runs.push({ ...(await measureCopies(small, large)), ...(await measureFill(small)) });
    }
    return { smallMiB, largeMiB, rounds: runs };
  } finally {
    await far.close();
    await near.close();
  }
}

async function measureCopies(small: Place, large: Place): Promise<Pick<ServingRound, 'small' | 'large' | 'scan'>> {
  const first = async (place: Place, then?: (server: PostgresServer) => Promise<void>): Promise<FirstQuery> => {
    const sentBefore = place.store.distance.bytesSent;
    const { server, seconds, stop } = await startServing(place, []);
    await server.sql(INDEXED_QUERY);
    const figures = { seconds: seconds(), fetchedMiB: (place.store.distance.bytesSent - sentBefore) / MIB };
    await then?.(server);
    await stop();
    return figures;
  };
  const scan = { seconds: 0, sizeMiB: 0 };
  const scanning = async (server: PostgresServer): Promise<void> => {
    const startMs = performance.now();
    await server.sql(`SELECT count(kind) FROM ${SCANNED} WHERE payload IS NOT NULL`);
    scan.seconds = (performance.now() - startMs) / 1000;
    scan.sizeMiB = Number((await server.sql(`SELECT pg_relation_size('${SCANNED}') AS bytes`))[0]?.bytes) / MIB;
  };
  return { small: await first(small, scanning), large: await first(large), scan };
}

async function measureFill(place: Place): Promise<Omit<ServingRound, 'small' | 'large' | 'scan'>> {
  const { workDir } = place;
  const restored = await makeOwnedScratch('restored', workDir);
  await evict([workDir]);
  const restoreSeconds = (await measureCommand(directBackupCommand(place, ['restore', restored]))).wallSeconds;
  await removeScratch(restored);
  await evict([workDir]);

  const { server, seconds, filled, stop } = await startServing(place, ['--fill', '--port', String(await freePort())]);
  await filled;
  const fillSeconds = seconds();
  const served = await ratesOf(server);
  await stop();
  const ordinary = await PostgresServer.start(server.dir, { scratch: workDir });
  const plain = await ratesOf(ordinary).finally(() => ordinary.stop());
  await removeScratch(server.dir);
  return { restoreSeconds, fillSeconds, served, ordinary: plain };
}

/** With pgbench's tables in the page cache. */
async function ratesOf(server: PostgresServer): Promise<ServingRound['served']> {
  await server.sql('SELECT count(*) FROM pgbench_accounts WHERE abalance = 0');
  await sustainedRate(server, 'read-only');
  return { reads: await sustainedRate(server, 'read-only'), writes: await sustainedRate(server, 'read-write') };
}

async function startServing(
  place: Place,
  more: string[],
): Promise<{ server: PostgresServer; seconds(): number; filled: Promise<void>; stop(): Promise<void> }> {
  const dir = await makeOwnedScratch('served', place.workDir);
  const { program, args, env } = directBackupCommand(place, ['serve', dir, '--json', ...more]);
  const startMs = performance.now();
  const child = spawn(program, args, { env: { ...process.env, ...env } });
  const outcome = outcomeOf(child);
  const filled = new Promise<void>((resolve) =>
    child.stderr.on('data', (text) => String(text).includes('the download has ended') && resolve()),
  );
  const server = PostgresServer.at(await announcementOf<ServedServer>(child, outcome));
  const stop = async (): Promise<void> => {
    child.kill('SIGINT');
    await successOf(child);
  };
  return { server, seconds: () => (performance.now() - startMs) / 1000, filled, stop };
}
