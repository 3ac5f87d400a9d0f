import { realPathOf } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { discoverConfig, settingsOnDisk } from '../../postgres/config/discovery.js';
import { adoptCommandFor, readSeal } from '../../postgres/config/seal.js';
import { lackedServerConfig } from '../adopt/put-back.js';
import { findLiveOriginal } from './cluster/live-original.js';
import { externalConfigFile } from './cluster/original.js';
import { startedByDebian } from './cluster/under-patroni.js';
import type { PlannedRestore } from './prepare.js';

/** Warns of what a restored cluster will meet on this host, and finds its name for pg_ctlcluster. */
export async function checkHost(
  job: Job,
  { summary, destination: { dir }, keepArchiving }: PlannedRestore,
  { standby = false, isServed = false }: { readonly standby?: boolean | undefined; readonly isServed?: boolean },
): Promise<{ now: string | null; onceAdopted: string | null } | null> {
  const sealed = !keepArchiving;
  if (sealed && (await readSeal(dir))?.holdsSubscriptions) {
    job.warn(
      "SUBSCRIPTIONS ARE OFF in the restored cluster, so that it cannot take the original's changes; if it " +
        `replaces the original, or may have to, run ${adoptCommandFor(dir)}`,
    );
  }
  const real = await realPathOf(dir);
  if (!real) return null;
  const { locations } = await discoverConfig({ dir: real, query: null, warn: () => {} });
  const now = startedByDebian(real, locations.configFile);
  // Advice must not fail a restore that is done.
  const lacked = await lackedServerConfig(real).catch(() => null);
  // A sealed standby is meant to archive too, once it is promoted.
  if (lacked && !isServed && (!sealed || (standby && now))) {
    job.warn(
      `this host lacks the original's ${externalConfigFile(summary)}, and with another the server WILL NOT ARCHIVE or run ` +
        `as that did; to put it back, run \`${adoptCommandFor(dir)}\``,
    );
  }
  const original = !sealed && (await findLiveOriginal(real, await settingsOnDisk(real), summary.dir));
  if (original) {
    job.warn(
      `THE ORIGINAL IS STILL RUNNING in ${original}, and archives where this cluster will; stop it for good before ` +
        "you start this one, or the two split the archive's history. For a copy, restore without --keep-archiving",
    );
  }
  return { now, onceAdopted: startedByDebian(real, lacked) };
}
