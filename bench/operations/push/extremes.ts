import { spawn } from 'node:child_process';
import { successOf } from '../../../test/support/servers/processes.js';
import { makeOwnedScratch, makeScratch } from '../../../test/support/servers/scratch.js';
import { figure } from '../../report/markdown.js';
import { GIB, MIB } from '../../report/units.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { measureCommand } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import { directBackupCommand } from './contenders.js';
import { crowdedCluster, type ExtremeSource, sparseFile } from './extremes-data.js';
import { type Extremes, presentExtremes, READERS, type StepRun } from './extremes-report.js';

/** The memory and time of each command on very many files, and on one very large file. */
export const extremes: Suite<Extremes> = { measure, present: presentExtremes };

async function measure(options: SuiteOptions): Promise<Extremes> {
  const { files, sparseGiB, unpaced, allSteps } = options;
  return {
    files,
    sparseGiB,
    unpaced,
    allSteps,
    crowded: await measureSteps(crowdedCluster(files), options),
    sparse: await measureSteps(sparseFile(sparseGiB * GIB), options),
  };
}

async function measureSteps(source: ExtremeSource, { unpaced, allSteps, scratch }: SuiteOptions): Promise<StepRun[]> {
  const workers = ['--readers', String(READERS), ...(unpaced ? ['--pace', 'off'] : [])];
  const workDir = await makeScratch('trial', scratch);
  const runs: StepRun[] = [];
  try {
    const store = await STORES.directory(workDir);
    const dir = await source.prepare(workDir);
    const copy = await makeOwnedScratch('copy', workDir);
    const run = async (step: string, args: string[]): Promise<void> => {
      const { wallSeconds, cpuSeconds, peakMemoryBytes } = await measureCommand(
        directBackupCommand({ store, workDir }, args),
      );
      const peakMemoryMiB = peakMemoryBytes / MIB;
      console.error(`${step}: ${figure(wallSeconds)} s, ${figure(cpuSeconds)} CPU s, ${figure(peakMemoryMiB)} MiB`);
      runs.push({ step, wallSeconds, cpuSeconds, peakMemoryMiB });
    };
    await run('push', ['push', dir, ...workers]);
    source.change(dir);
    await run('incremental push', ['push', dir, ...workers]);
    await run('list', ['list']);
    await run('restore', ['restore', copy, ...workers]);
    await source.prove(dir, copy);
    if (!allSteps) return runs;
    source.change(copy);
    await run('restore --delta', ['restore', copy, '--delta', ...workers]);
    await source.prove(dir, copy);
    await run('prune', ['prune', '--keep-last', '1']);
    await run('verify', ['verify', ...workers]);
    return runs;
  } finally {
    // Node's own rm would start on all of a directory's files at once.
    await successOf(spawn('rm', ['-rf', workDir]));
  }
}
