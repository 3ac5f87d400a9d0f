import { resolve } from 'node:path';
import { resolveExisting } from '../../common/paths.js';
import { runJob } from '../../job/job.js';
import { releaseService } from './cgroups/find-service.js';
import { atRest, loadState, saveState } from './pass.js';
import type { BackpressureReport } from './report.js';
import { type BackpressureOptions, Watch } from './watch.js';

export function backpressure(options: BackpressureOptions): Promise<BackpressureReport> {
  return runJob({ signal: options.signal, onWarning: options.onWarning }, async (job) => {
    const watch = await Watch.begin(job, options);
    if (options.dryRun) return watch.pass();
    let isDecided = false;
    // A run that fails may be followed by none that succeeds.
    job.defer(() => isDecided || releaseBackpressure(options));
    if (options.once) {
      let report = await watch.pass();
      // Nobody else will see whether the write cap stalls the server.
      if (report.decision.writeBytesPerSecond !== null && (await watch.isStalledNow())) report = await watch.pass();
      isDecided = true;
      return report;
    }
    for (;;) {
      await watch.pass();
      await watch.sweepUntilNextPass();
    }
  });
}

export async function releaseBackpressure(options: { readonly dir: string }): Promise<{ readonly released: boolean }> {
  // A directory that cannot be read must not leave its clients capped. `releaseService` reports it afterwards.
  const { real: dir } = await resolveExisting(options.dir).catch(() => ({ real: resolve(options.dir) }));
  const state = await loadState(dir);
  const released = await releaseService(dir, state?.cgroupDirectory ?? null);
  // The disk may be full. The next pass would then only start from the old caps.
  if (state) await saveState(dir, { ...state, controller: atRest(state.controller) }).catch(() => {});
  return { released };
}
