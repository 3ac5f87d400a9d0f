import { clonedFrom } from '../../postgres/config/clone-mark.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { adoptCommandFor, readAutoFile, readSeal, settingIn } from '../../postgres/config/seal.js';
import { isOff } from '../../postgres/config/syntax.js';
import { archiveCommandOf } from '../../postgres/config/tree.js';
import { mayHaveSubscriptions } from '../../postgres/subscription-catalog.js';
import type { StatusFinding } from './report.js';
import { runsWithout } from './server-processes.js';

/** For a primary. Null unless the seal of a restore keeps it from something that the original did. */
export async function checkSeal(
  dir: string,
  sourceHasArchived: boolean,
): Promise<{ readonly finding: StatusFinding; readonly holdsArchiving: boolean } | null> {
  const seal = await readSeal(dir);
  if (!seal) return null;
  const settings = await settingsOnDisk(dir);
  const wouldArchive =
    (seal.hasOwnWal && sourceHasArchived) || (seal.holdsArchiving && archiveCommandOf(settings) !== '');
  // The server's command line beats the seal.
  const holdsArchiving = wouldArchive && isOff(settings?.get('archive_mode') ?? 'off');
  // A clone is meant to stay without the original's subscriptions.
  const holdsSubscriptions = seal.holdsSubscriptions && clonedFrom(await readAutoFile(dir)) === null;
  const held = [...(holdsArchiving ? ['archiving'] : []), ...(holdsSubscriptions ? ['subscriptions'] : [])];
  if (held.length === 0) return null;
  const message = `${dir} is a sealed copy from a restore, so it runs with no ${held.join(' and no ')}`;
  const hint = `if it has replaced the original, run \`${adoptCommandFor(dir)}\`; if not, check the original`;
  return { finding: { check: 'sealed', message, hint }, holdsArchiving };
}

/** For a copy that was adopted and not yet restarted. */
export async function checkSubscriptions(dir: string): Promise<StatusFinding[]> {
  if (!(await mayHaveSubscriptions(dir)) || !(await runsWithout(dir, 'logical replication launcher'))) return [];
  const settings = await settingsOnDisk(dir);
  if (!settings || isOff(settingIn(settings, 'max_logical_replication_workers'))) return [];
  const message = 'the server still runs no subscriptions, since they were off when it started';
  return [{ check: 'sealed', message, hint: 'restart the server' }];
}
