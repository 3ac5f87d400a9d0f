import { collectGarbage } from '../../common/garbage.js';
import type { Job } from '../../job/job.js';
import { formatSetting } from '../../postgres/config/syntax.js';
import { isolate, PREPARED_LIMIT } from '../../server/isolation.js';
import type { ClusterFinisher } from './cluster/finisher.js';
import type { RestorePlan } from './prepare.js';
import { recoverSupervised } from './recovery/supervised.js';
import { tryRestoreCommand } from './recovery/trial.js';
import type { AttributePolicy } from './target/attributes.js';
import type { DestinationLock } from './target/lock.js';
import type { TreeBuilder } from './target/tree-builder.js';

/** A destination that is locked and ready for its files. */
export interface OpenDestination {
  readonly tree: TreeBuilder;
  readonly attributesOf: AttributePolicy;
  /** Null for a plain directory. */
  readonly finisher: ClusterFinisher | null;
}

/** All that follows the last file of the backup. Returns the new timeline, if a server has chosen one. */
export async function finishRestore(
  job: Job,
  plan: RestorePlan,
  output: OpenDestination,
  markers: DestinationLock,
): Promise<number | undefined> {
  const { tree, finisher } = output;
  const { recovery, scratch, destination } = plan;
  if (!finisher || !recovery) return void (await tree.finish(job.signal, () => markers.release(async () => {})));

  const { owner } = output.attributesOf(plan.root);
  const { autoText, settings, warnings } = await finisher.writeOwnFiles();
  // Nobody will start a scratch cluster with its own settings.
  if (!scratch) for (const warning of warnings) job.warn(warning);
  const { method, replay } = recovery;
  const original = { settings, control: replay.walPath.carried.control, limits: replay.limits };
  scratch?.onRestored(recovery.report, original);
  if (method.kind !== 'supervised') {
    await tree.finish(job.signal, () => markers.release(() => finisher.makeStartable()));
    // The trial is another process, whose memory must fit beside ours.
    await plan.workers.close();
    if (recovery.sparesMemory) collectGarbage();
    return void (await tryRestoreCommand(job, plan, owner));
  }

  await tree.finish(job.signal, () => finisher.makeStartable(), true);
  await plan.workers.close();
  const { programs } = method;
  const isolation = isolate(original, programs, scratch !== undefined);
  const planned = isolation.settings.get(PREPARED_LIMIT);
  const options = { ...recovery, dataDir: destination.dir, owner, programs, isolation };
  const timeline = await recoverSupervised(job, { ...options, archiveMode: settings.get('archive_mode') });
  await tree.makeOtherLinks();
  // Replay may have had to raise it, and the cluster may now hold that many.
  const needed = isolation.settings.get(PREPARED_LIMIT) as string;
  const raised = needed === planned ? '' : `\n${formatSetting(PREPARED_LIMIT, needed)}`;
  await markers.release(() => finisher.unlock(autoText + raised));
  tree.removeDropped();
  return timeline;
}
