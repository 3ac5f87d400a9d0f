import { settingsOnDisk } from '../postgres/config-discovery.js';
import { isOff } from '../postgres/config-syntax.js';
import { adoptCommandFor, readSeal } from '../postgres/seal.js';
import { archiveCommandOf } from './check-archiving.js';
import type { Finding } from './report.js';

/** For a primary. Null unless the seal of a restore keeps it from something that the original did. */
export async function checkSeal(
  dir: string,
  sourceHasArchived: boolean,
): Promise<{ readonly finding: Finding; readonly holdsArchiving: boolean } | null> {
  const seal = await readSeal(dir);
  if (!seal) return null;
  const settings = await settingsOnDisk(dir);
  const wouldArchive =
    (seal.hasOwnWal && sourceHasArchived) || (seal.holdsArchiving && archiveCommandOf(settings) !== '');
  // The server's command line beats the seal.
  const holdsArchiving = wouldArchive && isOff(settings?.get('archive_mode') ?? 'off');
  const held = [...(holdsArchiving ? ['archiving'] : []), ...(seal.holdsSubscriptions ? ['subscriptions'] : [])];
  if (held.length === 0) return null;
  const message = `${dir} is a sealed copy from a restore, so it runs with no ${held.join(' and no ')}`;
  const hint = `if it has replaced the original, run \`${adoptCommandFor(dir)}\`; if not, check the original`;
  return { finding: { check: 'sealed', message, hint }, holdsArchiving };
}
