// A clone's postgresql.auto.conf names the source that it was cloned from, so that no archive_command leads back there.

import { findHolds, linesOf, withoutHolds } from './seal.js';
import { formatSetting, parseSetting } from './syntax.js';

export const CLONE_MARK = 'direct_backup.cloned_from';
const ORIGINALS_OWN = ['archive_mode', 'archive_command', 'archive_library', CLONE_MARK];

/** That file for a clone: it says nothing about archiving, and of the seal keeps only the hold on subscriptions. */
export function markedAsClone(autoText: string, originalId: string): string {
  const holds = findHolds(autoText).filter(({ name }) => name === 'archive_mode');
  const kept = withoutHolds(linesOf(autoText), holds)
    .filter((line) => !ORIGINALS_OWN.includes(parseSetting(line)?.name ?? ''))
    .join('');
  return kept.replace(/(?<=[^\n])$/, '\n') + formatSetting(CLONE_MARK, originalId);
}

/** The id of the original's source, or null for a cluster that is no clone. */
export function clonedFrom(autoText: string): string | null {
  const settings = linesOf(autoText).map(parseSetting);
  return settings.findLast((setting) => setting?.name === CLONE_MARK)?.value ?? null;
}
