import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { initDataDirectory } from '../../test/support/servers/data-directory.js';
import { S3_REGION } from '../../test/support/servers/environment.js';
import { PostgresServer } from '../../test/support/servers/postgres-server.js';
import { makeOwnedScratch } from '../../test/support/servers/scratch.js';
import { DATASET_POSTGRES_VERSION } from '../datasets/dataset.js';
import { directBackupCommand } from '../operations/push/contenders.js';
import { ARCHIVERS, archiverEnvironment, withEnvironment } from '../operations/wal-push/trial.js';
import { figure, paragraphs, table } from '../report/markdown.js';
import { MIB } from '../report/units.js';
import { judge, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../suite.js';
import { putAtDistance } from '../support/distance.js';
import { provenance } from '../support/machine.js';
import { measureCommand } from '../support/process-tree.js';
import { STORES } from '../support/stores.js';
import { bucketWithPast, firstSegmentAfter, type Past } from './made-up-past.js';

const SEGMENTS_PER_BACKUP = 1000;
const MEMORY_MIB = 256;
const LIMITS = { statusCpuSeconds: 2, statusRequests: 50, firstWriteSeconds: 3 };

interface OldFigures extends Past {
  steps: { step: string; wallSeconds: number; cpuSeconds: number; memoryMiB: number; requests: number }[];
  firstWriteSeconds: number;
}

/** Commands on a repository with `--files` segments and a backup for each thousand, on the distant store. */
export const old: Suite<OldFigures> = { measure, present };

async function measure({ scratch, files }: SuiteOptions): Promise<OldFigures> {
  const past = { segments: files, backups: Math.ceil(files / SEGMENTS_PER_BACKUP) + 1 };
  const workDir = await makeOwnedScratch('work', scratch);
  const near = await backUpAfter(past, workDir);
  const bucket = await bucketWithPast(near.url, past);
  const server = await bucket.listen();
  const distance = await putAtDistance(server.port);
  const store = { ...near, url: `s3://old?endpoint=http://127.0.0.1:${distance.port}&region=${S3_REGION}` };
  const figures: OldFigures = { ...past, steps: [], firstWriteSeconds: Number.NaN };
  const run = async (step: string, args: string[]): Promise<void> => {
    console.error(step);
    const before = bucket.requests;
    const { wallSeconds, cpuSeconds, peakMemoryBytes } = await measureCommand(
      directBackupCommand({ store, workDir }, args),
    );
    figures.steps.push({
      step,
      wallSeconds,
      cpuSeconds,
      memoryMiB: peakMemoryBytes / MIB,
      requests: bucket.requests - before,
    });
  };
  let watcher: NodeJS.Timeout | undefined;
  try {
    await run('status, first', ['status']);
    await run('status, again', ['status']);
    const [dir, startMs] = [join(workDir, 'restored'), performance.now()];
    watcher = setInterval(() => {
      if (existsSync(join(dir, 'base'))) figures.firstWriteSeconds ||= (performance.now() - startMs) / 1000;
    }, 20);
    await run('restore', ['restore', dir, '--no-recover', '--max-memory', `${MEMORY_MIB}MiB`]);
    await run('prune --dry-run', ['prune', '--keep-within', '14d', '--dry-run']);
    return figures;
  } finally {
    clearInterval(watcher);
    distance.close();
    server.close();
  }
}

/** A directory with one backup of an empty cluster, and its WAL. */
async function backUpAfter(past: Past, workDir: string): ReturnType<typeof STORES.directory> {
  const [dir, store] = [await makeOwnedScratch('cluster', workDir), await STORES.directory(workDir)];
  await initDataDirectory(dir, { version: DATASET_POSTGRES_VERSION });
  const unarchived = await PostgresServer.start(dir, { scratch: workDir });
  await unarchived.stop();
  await unarchived.run('pg_resetwal', ['-l', firstSegmentAfter(past), dir]);
  const arena = { server: unarchived, store, workDir };
  await ARCHIVERS.ours.prepare(arena);
  const settings = { archive_mode: 'on', archive_command: ARCHIVERS.ours.archiveCommand(arena) };
  const server = await withEnvironment(archiverEnvironment(arena), () =>
    PostgresServer.start(dir, { scratch: workDir, settings }),
  );
  await measureCommand({ ...directBackupCommand(arena, ['push', dir]), user: server.owner }).finally(() =>
    server.remove(),
  );
  return store;
}

function present(report: Report<OldFigures>): Presentation {
  const { segments, backups, steps, firstWriteSeconds } = report.figures;
  const [status, restore] = ['status, again', 'restore'].map((name) => steps.find(({ step }) => step === name));
  const verdicts = [
    judge('status, again: CPU s', status?.cpuSeconds ?? null, { below: LIMITS.statusCpuSeconds }),
    judge('status, again: requests', status?.requests ?? null, { below: LIMITS.statusRequests }),
    judge('restore: s to the first write', firstWriteSeconds, { atMost: LIMITS.firstWriteSeconds }),
    judge('restore: memory MiB under --max-memory', restore?.memoryMiB ?? null, { atMost: MEMORY_MIB }),
  ];
  const summary = paragraphs(
    table(
      [
        `${backups.toLocaleString('en-US')} backups, ${segments.toLocaleString('en-US')} segments`,
        'wall s',
        'CPU s',
        'memory MiB',
        'requests',
      ],
      steps.map(({ step, wallSeconds, cpuSeconds, memoryMiB, requests }) => [
        step,
        wallSeconds,
        cpuSeconds,
        memoryMiB,
        requests,
      ]),
    ),
    `The restore began to write after ${figure(firstWriteSeconds)} s.`,
    provenance(report, `old --files ${segments}`),
  );
  return { details: paragraphs(summary, verdictTable(verdicts)), regions: { old: summary }, verdicts };
}
