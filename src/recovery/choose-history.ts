import { BackupError } from '../errors.js';
import { shellWord } from '../io/shell-word.js';
import { adoptCommandFor } from '../postgres/seal.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import { describeMoment } from '../wal/moments.js';
import { ArchivedTimes } from './archived-times.js';
import { judgeHistories, liveLines } from './histories.js';
import { type Line, linesOf } from './lines.js';
import { Side } from './side.js';
import { type CarriedBy, placeOf } from './sighting.js';
import type { Target } from './target.js';

const IDS_SHOWN_MAX = 3;

interface Choice {
  readonly history: ClusterHistory;
  readonly target: Target;
  readonly timeline: number | undefined;
  readonly named: ClusterBackup | null;
  readonly carriedBy: CarriedBy;
  warn(warning: string): void;
}

/** The history to follow: the live one, among those on the timeline and through the backup that were asked for. */
export async function chooseHistory({ history, target, timeline, named, carriedBy, warn }: Choice): Promise<Line> {
  const { timelines, backups } = history;
  const known = timelines.numbers(backups.map(({ cluster }) => cluster));
  if (timeline !== undefined && !known.includes(timeline)) {
    throw new BackupError('TARGET_UNREACHABLE', `the repository knows no timeline ${timeline} of this cluster`, {
      hint: `its timelines are ${known.join(', ')}, in decimal`,
    });
  }
  // Without it there is no telling which timeline leads where.
  if (timeline === undefined && target.kind !== 'backup-end' && timelines.damagedHistories[0])
    throw timelines.damagedHistories[0];

  let lines = (await linesOf(history, carriedBy)).filter(
    ({ lineage }) => (timeline ?? lineage.timeline) === lineage.timeline,
  );
  if (named) {
    const through = lines.filter(({ sightings }) => sightings.some(({ backup }) => backup === named));
    // Replay cannot get to a copy whose WAL is not archived.
    const own = through.filter(({ lineage }) => lineage.timeline === named.cluster.timeline);
    const first = own.find(({ hasArchive }) => hasArchive) ?? own[0];
    lines = through.filter((line) => line === first || line.hasArchive);
  }
  const judged = await judgeHistories(history, lines, target.kind === 'time' ? target.timeUs : undefined);
  const live = liveLines(judged);
  // The backup may lie elsewhere, or the timeline lack its history file. What comes of that is for the search to say.
  const [first = { lineage: timelines.lineage(timeline ?? 1), sightings: [], hasArchive: true }, ...rest] = live;
  // A later copy without WAL has no moments to recover to.
  const rivals = target.value !== null && first.hasArchive ? rest.filter(({ hasArchive }) => hasArchive) : rest;
  if (rivals.length > 0) throw await whichHistory(history, [first, ...rivals]);
  const original = judged.findLast(({ standing }) => standing === 'replaced by a copy')?.line.sightings.at(-1)?.backup;
  const copy = first.sightings.at(-1)?.backup;
  if (original && copy) {
    const { timeline: number } = original.cluster;
    const choice = number === copy.cluster.timeline ? `--backup ${original.id}` : `--timeline ${number}`;
    warn(
      `this is the data of a sealed copy, ${placeOf(copy)}, since the repository shows no commit in ${placeOf(original)} ` +
        `after that was made; if that is still the original, choose it with ${choice}, and otherwise adopt the copy`,
    );
  }
  return first;
}

/** Says what each of the live histories is, how to restore it, and how to give it up. */
export async function whichHistory(history: ClusterHistory, lines: readonly Line[]): Promise<BackupError> {
  const times = new ArchivedTimes(history);
  const sides = lines.map((line) => new Side(times, line, lines.find((other) => other !== line) as Line));
  const sharesNumber = ({ line }: Side): boolean =>
    lines.some((other) => other !== line && other.lineage.timeline === line.lineage.timeline);
  const forget = `\`direct-backup forget --source ${shellWord(history.source)}`;
  const [descriptions, choices, partings]: [string[], string[], string[]] = [[], [], []];
  for (const side of sides) {
    const { lineage, sightings } = side.line;
    const ids = side.sightings.map(({ backup }) => backup.id);
    const newest = sightings.at(-1)?.backup.id;
    descriptions.push(await describe(side));
    choices.push(sharesNumber(side) && newest ? `--backup ${newest}` : `--timeline ${lineage.timeline}`);
    const more = ids.length > IDS_SHOWN_MAX ? ' and the same for its earlier backups' : '';
    const commands = ids.slice(-IDS_SHOWN_MAX).map((id) => `direct-backup forget ${id}`);
    const own = side.sightings.at(-1)?.backup;
    if (!sharesNumber(side)) partings.push(`${forget} --timeline ${lineage.timeline}\``);
    else if (own) partings.push(`\`${commands.join(' && ')}\`${more} (${placeOf(own)})`);
  }
  const lastCommits = await Promise.all(sides.map((side) => side.lastCommitUs()));
  const sealed = sides
    .map(({ sightings }) => sightings.at(-1)?.backup)
    .findLast((one) => one?.cluster.origin?.isSealed);
  const isQuiet = sealed !== undefined && lastCommits.includes(0);
  const what = isQuiet ? 'may be in use, of which one is a sealed copy' : 'were written to after they parted';
  const adopting = sealed
    ? `; if the copy has replaced the original, run \`${adoptCommandFor(sealed.summary.dir)}\` and push it`
    : '';
  return new BackupError(
    sides.some(sharesNumber) ? 'BACKUP_AMBIGUOUS' : 'TIMELINE_AMBIGUOUS',
    `${lines.length} histories of ${history.source} ${what}: ${descriptions.join('; ')}`,
    {
      hint: `choose with ${choices.join(' or ')}; then stop the stray copy or give it its own --source, and delete what it stored with ${partings.join(' or ')}${isQuiet ? adopting : ''}`,
    },
  );
}

async function describe(side: Side): Promise<string> {
  const { lineage, sightings } = side.line;
  const last = sightings.findLast((one) => one.lineage.timeline === lineage.timeline);
  const [bornUs, lastUs] = [await side.bornUs(), await side.lastCommitUs()];
  const place = last ? `of ${placeOf(last.backup)}` : 'which has only WAL';
  if (lastUs === 0) return `timeline ${lineage.timeline}, ${place}, shows no commit of its own yet`;
  const since = bornUs > 0 && bornUs < Infinity ? ` from ${describeMoment(bornUs)}` : '';
  return `timeline ${lineage.timeline}, ${place}, goes${since} to ${describeMoment(lastUs)}`;
}
