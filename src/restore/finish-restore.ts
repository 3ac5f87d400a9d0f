import type { Job } from '../pipeline/job.js';
import { formatSetting } from '../postgres/config-syntax.js';
import { isolate, PREPARED_LIMIT } from '../server/isolation.js';
import type { AttributePolicy } from './attributes.js';
import type { Claims } from './claims.js';
import type { ClusterFinisher } from './cluster-finisher.js';
import type { Setup } from './prepare-restore.js';
import { tryRestoreCommand } from './recovery-trial.js';
import { recoverSupervised } from './supervised-recovery.js';
import type { TreeBuilder } from './tree-builder.js';

/** A destination that is claimed and ready for its files. */
export interface Site {
  readonly tree: TreeBuilder;
  readonly attributesOf: AttributePolicy;
  /** Null for a plain directory. */
  readonly finisher: ClusterFinisher | null;
}

/** All that follows the last file of the backup. Returns the new timeline, if a server has chosen one. */
export async function finishRestore(job: Job, setup: Setup, site: Site, claims: Claims): Promise<number | undefined> {
  const { tree, finisher } = site;
  const { recovery, scratch, destination } = setup;
  if (!finisher || !recovery) return void (await tree.finish(job.signal, () => claims.release(async () => {})));

  const { owner } = site.attributesOf(setup.root);
  const { autoText, settings, warnings } = await finisher.writeOwnFiles();
  // Nobody will start a scratch cluster with its own settings.
  if (!scratch) for (const warning of warnings) job.warn(warning);
  const { method, replay, edits } = recovery;
  const original = { settings, control: replay.way.carried.control, limits: replay.limits };
  scratch?.onRestored(recovery.outline, original);
  if (method.kind !== 'supervised') {
    await tree.finish(job.signal, () => claims.release(() => finisher.makeStartable()));
    return void (await tryRestoreCommand(job, setup, owner));
  }

  await tree.finish(job.signal, () => finisher.makeStartable(), true);
  setup.pacer.end();
  await setup.lanes.close();
  const { programs } = method;
  const isolation = isolate(original, programs, scratch !== undefined);
  const planned = isolation.settings.get(PREPARED_LIMIT);
  const orders = { dir: destination.dir, owner, programs, replay, edits, isolation, sparesMemory: setup.sparesMemory };
  const timeline = await recoverSupervised(job, { ...orders, archiveMode: settings.get('archive_mode') });
  await tree.makeOtherLinks();
  // Replay may have had to raise it, and the cluster may now hold that many.
  const needed = isolation.settings.get(PREPARED_LIMIT) as string;
  const raised = needed === planned ? '' : `\n${formatSetting(PREPARED_LIMIT, needed)}`;
  await claims.release(() => finisher.unlock(autoText + raised));
  tree.removeDropped();
  return timeline;
}
