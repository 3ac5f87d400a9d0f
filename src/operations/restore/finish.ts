import { collectGarbage } from '../../common/garbage.js';
import type { Job } from '../../job/job.js';
import { isolate } from '../../server/isolation.js';
import type { OpenDestination } from './output.js';
import type { RestorePlan } from './prepare.js';
import { recoverSupervised } from './recovery/supervised.js';
import { tryRestoreCommand } from './recovery/trial.js';
import type { DestinationLock } from './target/lock.js';

/** All that follows the last file of the backup. Returns the new timeline, if a server has chosen one. */
export async function finishRestore(
  job: Job,
  plan: RestorePlan,
  output: OpenDestination,
  markers: DestinationLock,
): Promise<number | undefined> {
  const { tree, finisher } = output;
  const { recovery, scratch, destination, holes, databases } = plan;
  if (!finisher || !recovery) return void (await tree.finish(job.signal, () => markers.release(async () => {})));

  const { owner } = output.attributesOf(plan.root);
  const { method, replay } = recovery;
  const programs = method.kind === 'supervised' ? method.programs : databases?.programs;
  const { autoText, settings, warnings } = await finisher.writeOwnFiles(programs !== undefined);
  // Nobody will start a scratch cluster with its own settings.
  if (!scratch) for (const warning of warnings) job.warn(warning);
  const original = { settings, control: replay.walPath.carried.control, limits: replay.limits };
  scratch?.onRestored(recovery.report, original);
  if (!programs) {
    await tree.finish(job.signal, () => markers.release(() => finisher.makeStartable()));
    // The trial is another process, whose memory must fit beside ours.
    await plan.workers.close();
    if (recovery.sparesMemory) collectGarbage();
    return void (await tryRestoreCommand(job, plan, owner));
  }

  await tree.finish(job.signal, () => finisher.makeStartable(), true);
  await plan.workers.close();
  const isolation = isolate(original, programs, scratch !== undefined);
  const options = { ...recovery, dataDir: destination.dir, owner, programs, isolation };
  const { timeline, moreSettings } = await recoverSupervised(job, {
    ...options,
    archiveMode: settings.get('archive_mode'),
    replays: method.kind === 'supervised',
    holes,
    afterwards: databases?.dropOthers,
  });
  await tree.makeOtherLinks();
  await markers.release(() => finisher.unlock(autoText + moreSettings));
  tree.removeDropped();
  return timeline;
}
