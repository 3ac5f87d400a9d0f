import { resolve } from 'node:path';
import { resolveExisting } from '../host/resolve-existing.js';
import { runJob } from '../pipeline/job.js';
import { recall, remember } from './memory.js';
import { atRest } from './pass.js';
import { releaseService } from './release.js';
import type { BackpressureReport } from './report.js';
import { type BackpressureOptions, Watch } from './watch.js';

/**
 * Slows a cluster's clients while its WAL is made faster than it is archived. Without `once` or `dryRun` it runs until
 * `signal` stops it, lifts its caps, and rejects with the code `ABORTED`.
 */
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

/** Lifts every cap on a cluster, whoever set it. */
export async function releaseBackpressure(options: { readonly dir: string }): Promise<{ readonly released: boolean }> {
  // A directory that cannot be read must not leave its clients capped. `releaseService` reports it afterwards.
  const { real: dir } = await resolveExisting(options.dir).catch(() => ({ real: resolve(options.dir) }));
  const memory = await recall(dir);
  const released = await releaseService(dir, memory?.cgroupDirectory ?? null);
  // The disk may be full. The next pass would then only start from the old caps.
  if (memory) await remember(dir, { ...memory, controller: atRest(memory.controller) }).catch(() => {});
  return { released };
}
