import { spawn } from 'node:child_process';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { successOf } from '../../../test/support/servers/processes.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { copyContents } from '../../datasets/dataset.js';
import { cpuSecondsOfCommands } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import { type Backlog, HOLDING_SETTINGS } from './backlog.js';
import type { ArchiverName } from './report.js';
import { ARCHIVERS, archiverEnvironment } from './trial.js';

const INTERVAL_MS = 500;
const SEGMENTS = { leadIn: 6, measured: 24 };

/**
 * Offers a tool two full segments a second, as the archiver would, and returns the milliseconds of CPU for each once
 * that has gone on for three seconds.
 */
export async function measureSteadyCpu(name: ArchiverName, backlog: Backlog, parent: string): Promise<number> {
  const { prepare, archiveCommand, steadyCommand = archiveCommand } = ARCHIVERS[name];
  const scratch = await makeScratch('trial', parent);
  const [dir, workDir] = [join(scratch, 'primary'), await makeOwnedScratch('work', scratch)];
  const [store] = await Promise.all([STORES.s3(scratch), copyContents(backlog.afterDir, dir)]);
  const server = await PostgresServer.start(dir, { scratch, settings: HOLDING_SETTINGS });
  const mark = (segment: string, from: string, to: string): Promise<void> =>
    rename(join(dir, 'pg_wal/archive_status', segment + from), join(dir, 'pg_wal/archive_status', segment + to));
  try {
    const arena = { server, store, workDir };
    await prepare(arena);
    for (const segment of backlog.segments) await mark(segment, '.ready', '.later');
    const options = { ...server.owner, cwd: dir, env: { ...process.env, ...archiverEnvironment(arena) } };
    let secondsBefore = 0;
    for (const [number, segment] of backlog.segments.slice(0, SEGMENTS.leadIn + SEGMENTS.measured).entries()) {
      if (number === SEGMENTS.leadIn) secondsBefore = cpuSecondsOfCommands(dir);
      const interval = sleep(INTERVAL_MS);
      await mark(segment, '.later', '.ready');
      const command = steadyCommand(arena).replace(/%[p%]/g, (word) => (word === '%p' ? `pg_wal/${segment}` : '%'));
      await successOf(spawn('sh', ['-c', command], options));
      await mark(segment, '.ready', '.done');
      await interval;
    }
    return (1000 * (cpuSecondsOfCommands(dir) - secondsBefore)) / SEGMENTS.measured;
  } finally {
    await server.remove();
    await store.close();
    await removeScratch(scratch);
  }
}
