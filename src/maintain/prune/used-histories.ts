import { backupsOf, type History, judgeHistories, liveLines } from '../../recovery/histories.js';
import { type Line, linesOf } from '../../recovery/lines.js';
import type { CarriedBy } from '../../recovery/sighting.js';
import type { ClusterHistory } from '../../wal/cluster-history.js';
import type { UsedHistory } from './retention.js';

/** Those that may be in use. */
export function usedHistories({ backups }: ClusterHistory, judged: readonly History[]): UsedHistory[] {
  const rivals = judged.filter(({ standing }) => standing !== 'replaced');
  return rivals
    .filter(({ standing }) => standing !== 'idle')
    .map(({ line }) => {
      const own = new Set(backupsOf(line));
      const shared = new Set(judged.flatMap((other) => (other.line === line ? [] : backupsOf(other.line))));
      const first = backups.findIndex((backup) => own.has(backup) && !shared.has(backup));
      // What it replaced may still be pushed, though nobody writes to it.
      const isInterleaved = first >= 0 && backups.slice(first).some((backup) => !own.has(backup));
      return { ids: [...own].map(({ id }) => id), hasRival: rivals.length > 1 || isInterleaved };
    });
}

/** The backups that show how the histories parted, if with only those that are `kept` others would seem to be live. */
export async function witnessesFor(
  history: ClusterHistory,
  judged: readonly History[],
  kept: { has(id: string): boolean },
  carriedBy: CarriedBy,
): Promise<Set<string>> {
  const left = { ...history, backups: history.backups.filter(({ id }) => kept.has(id)) };
  if (judged.length === 1 || left.backups.length === history.backups.length) return new Set();
  const outline = (histories: readonly History[]): string =>
    liveLines(histories)
      .map((line) => `${line.lineage.timeline} ${backupsOf(line).at(-1)?.id}`)
      .join();
  if (outline(await judgeHistories(left, await linesOf(left, carriedBy))) === outline(judged)) return new Set();
  const lines = judged.map(({ line }) => line);
  return new Set(lines.flatMap((line) => lines.flatMap((other) => (other === line ? [] : turningPoints(line, other)))));
}

/** The last backup that two lines share, the first that only `line` has, and the first that has all its commits. */
function turningPoints({ sightings }: Line, other: Line): string[] {
  const shared = new Set(other.sightings);
  const own = sightings.filter((one) => !shared.has(one));
  if (own.length === 0) return [];
  const complete = own.find(({ nextXid }) => nextXid === own.at(-1)?.nextXid);
  return [sightings.findLast((one) => shared.has(one)), own[0], complete].flatMap((one) => one?.backup.id ?? []);
}
