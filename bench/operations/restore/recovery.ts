import { appendFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ensureMinio } from '../../../scripts/install.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { copyContents } from '../../datasets/dataset.js';
import { paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';
import { evict } from '../../support/page-cache.js';
import { measureCommand } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import { inTurn } from '../../support/turns.js';
import { directBackupCommand, directBackupEnvironment } from '../push/contenders.js';
import { BACKLOG_END, walBacklog } from '../wal-push/backlog.js';
import { withEnvironment } from '../wal-push/trial.js';

const METHODS = ['restore', 'restore --no-recover, start, stop'] as const;
const POLL_INTERVAL_MS = 20;

type Place = Parameters<typeof directBackupCommand>[0];
type Run = Record<'seconds', number>;

interface RecoveryFigures {
  segments: number;
  runs: Record<(typeof METHODS)[number], Run[]>;
}

/** A restore that replays a backlog of WAL, beside a server that replays it with the original's own settings. */
export const recovery: Suite<RecoveryFigures> = { measure, present };

async function measure({ scratch, rounds }: SuiteOptions): Promise<RecoveryFigures> {
  ensureMinio();
  const { beforeDir, afterDir, segments } = await walBacklog(scratch);
  const workDir = await makeScratch('trial', scratch);
  const place = { store: await STORES.s3(workDir), workDir };
  try {
    const original = join(workDir, 'original');
    await copyContents(beforeDir, original);
    await appendFile(join(original, 'postgresql.conf'), 'shared_buffers = 512MB\n');
    await measureCommand(directBackupCommand(place, ['push', original]));
    for (const name of segments) {
      const { program, args, env } = directBackupCommand(place, ['wal-push', `pg_wal/${name}`]);
      await measureCommand({ program: 'env', args: ['-C', afterDir, program, ...args], env });
    }
    const runs: RecoveryFigures['runs'] = { [METHODS[0]]: [], [METHODS[1]]: [] };
    for (let round = 1; round <= rounds; round++) {
      for (const method of inTurn(round, METHODS)) {
        console.error(`Round ${round} of ${rounds}: ${method}`);
        runs[method].push(await recover(place, method !== 'restore'));
      }
    }
    return { segments: segments.length, runs };
  } finally {
    await place.store.close();
    await removeScratch(workDir);
  }
}

async function recover(place: Place, leavesToServer: boolean): Promise<Run> {
  const dir = await makeOwnedScratch('restored', place.workDir);
  await evict([place.workDir]);
  const startMs = performance.now();
  const args = ['restore', dir, '--to-name', BACKLOG_END, '--json', ...(leavesToServer ? ['--no-recover'] : [])];
  const { stdout } = await measureCommand(directBackupCommand(place, args));
  if (JSON.parse(stdout).recovered === leavesToServer) throw new Error(`The restore went the other way: ${stdout}`);
  if (leavesToServer) {
    const start = (): Promise<PostgresServer> => PostgresServer.start(dir, { scratch: place.workDir });
    const server = await withEnvironment(directBackupEnvironment(place), start);
    while ((await server.sql('SELECT pg_is_in_recovery() AS yes'))[0]?.yes) await sleep(POLL_INTERVAL_MS);
    await server.stop();
  }
  const seconds = (performance.now() - startMs) / 1000;
  await removeScratch(dir);
  return { seconds };
}

function present(report: Report<RecoveryFigures>): Presentation {
  const { segments, runs } = report.figures;
  const [own, servers] = [medians(runs[METHODS[0]]), medians(runs[METHODS[1]])];
  const verdicts = [judge("recovery s, ratio to the server's own", own.seconds / servers.seconds, { atMost: 1 })];
  const source = provenance(report, `recovery --rounds ${runs.restore.length}`);
  const times = table(
    [`${segments} segments`, 'wall s'],
    [
      [METHODS[0], own.seconds],
      [METHODS[1], servers.seconds],
    ],
  );
  return {
    details: paragraphs(source, times, verdictTable(verdicts)),
    regions: { recovery: paragraphs(times, source) },
    verdicts,
  };
}
