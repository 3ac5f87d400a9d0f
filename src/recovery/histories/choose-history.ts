import type { ClusterBackup, ClusterHistory } from '../../archive/cluster-history.js';
import { BackupError } from '../../common/errors.js';
import { shellWord } from '../../common/text.js';
import { describeTimestamp } from '../../common/time.js';
import { adoptCommandFor } from '../../postgres/config/seal.js';
import { ArchivedTimes } from '../archived-times.js';
import type { Target } from '../target.js';
import { branchesOf, type HistoryBranch } from './branches.js';
import { Divergence } from './divergence.js';
import { type CarriedBy, placeOf } from './evidence.js';
import { judgeHistories, liveBranches } from './histories.js';

const IDS_SHOWN_MAX = 3;

interface Choice {
  readonly history: ClusterHistory;
  readonly target: Target;
  readonly timeline?: number | undefined;
  readonly named?: ClusterBackup | null;
  readonly carriedBy: CarriedBy;
  warn(warning: string): void;
}

/** The history to follow: the live one, among those on the timeline and through the backup that were asked for. */
export async function chooseHistory(choice: Choice): Promise<HistoryBranch> {
  const { history, target, timeline, named, carriedBy, warn } = choice;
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

  let branches = (await branchesOf(history, carriedBy)).filter(
    ({ lineage }) => (timeline ?? lineage.timeline) === lineage.timeline,
  );
  if (named) {
    const through = branches.filter(({ evidence }) => evidence.some(({ backup }) => backup === named));
    // Replay cannot get to a copy whose WAL is not archived.
    const own = through.filter(({ lineage }) => lineage.timeline === named.cluster.timeline);
    const first = own.find(({ hasArchive }) => hasArchive) ?? own[0];
    branches = through.filter((branch) => branch === first || branch.hasArchive);
  }
  const judged = await judgeHistories(history, branches, target.kind === 'time' ? target.timeUs : undefined);
  const live = liveBranches(judged);
  // The backup may lie elsewhere, or the timeline lack its history file. What comes of that is for the search to say.
  const [first = { lineage: timelines.lineage(timeline ?? 1), evidence: [], hasArchive: true }, ...rest] = live;
  // A later copy without WAL has no times to recover to.
  const rivals = target.value !== null && first.hasArchive ? rest.filter(({ hasArchive }) => hasArchive) : rest;
  if (rivals.length > 0) throw await whichHistory(history, [first, ...rivals]);
  const original = judged.findLast(({ state }) => state === 'replaced by a copy')?.branch.evidence.at(-1)?.backup;
  const copy = first.evidence.at(-1)?.backup;
  if (original && copy) {
    const { timeline: number } = original.cluster;
    const option = number === copy.cluster.timeline ? `--backup ${original.id}` : `--timeline ${number}`;
    warn(
      `this is the data of a sealed copy, ${placeOf(copy)}, since the repository shows no commit in ${placeOf(original)} ` +
        `after that was made; if that is still the original, choose it with ${option}, and otherwise adopt the copy`,
    );
  }
  return first;
}

/** Says what each of the live histories is, how to restore it, and how to give it up. */
export async function whichHistory(history: ClusterHistory, branches: readonly HistoryBranch[]): Promise<BackupError> {
  const times = new ArchivedTimes(history);
  const divergences = branches.map(
    (branch) => new Divergence(times, branch, branches.find((other) => other !== branch) as HistoryBranch),
  );
  const sharesNumber = ({ branch }: Divergence): boolean =>
    branches.some((other) => other !== branch && other.lineage.timeline === branch.lineage.timeline);
  const forget = `\`direct-backup forget --source ${shellWord(history.source)}`;
  const [descriptions, choices, partings]: [string[], string[], string[]] = [[], [], []];
  for (const divergence of divergences) {
    const { lineage, evidence } = divergence.branch;
    const ids = divergence.evidence.map(({ backup }) => backup.id);
    const newest = evidence.at(-1)?.backup.id;
    descriptions.push(await describe(divergence));
    choices.push(sharesNumber(divergence) && newest ? `--backup ${newest}` : `--timeline ${lineage.timeline}`);
    const more = ids.length > IDS_SHOWN_MAX ? ' and the same for its earlier backups' : '';
    const commands = ids.slice(-IDS_SHOWN_MAX).map((id) => `direct-backup forget ${id}`);
    const own = divergence.evidence.at(-1)?.backup;
    if (!sharesNumber(divergence)) partings.push(`${forget} --timeline ${lineage.timeline}\``);
    else if (own) partings.push(`\`${commands.join(' && ')}\`${more} (${placeOf(own)})`);
  }
  const lastCommits = await Promise.all(divergences.map(lastCommitOf));
  const sealed = divergences
    .map(({ evidence }) => evidence.at(-1)?.backup)
    .findLast((one) => one?.cluster.origin?.isSealed);
  const isQuiet = sealed !== undefined && lastCommits.includes(0);
  const what = isQuiet ? 'may be in use, of which one is a sealed copy' : 'were written to after they parted';
  const adopting = sealed
    ? `; if the copy has replaced the original, run \`${adoptCommandFor(sealed.summary.dir)}\` and push it`
    : '';
  return new BackupError(
    divergences.some(sharesNumber) ? 'BACKUP_AMBIGUOUS' : 'TIMELINE_AMBIGUOUS',
    `${branches.length} histories of ${history.source} ${what}: ${descriptions.join('; ')}`,
    {
      hint: `choose with ${choices.join(' or ')}; then stop the stray copy or give it its own --source, and delete what it stored with ${partings.join(' or ')}${isQuiet ? adopting : ''}`,
    },
  );
}

async function lastCommitOf(divergence: Divergence): Promise<number> {
  return Math.max(await divergence.lastCommitUs(), await divergence.lastStreamedUs());
}

async function describe(divergence: Divergence): Promise<string> {
  const { lineage, evidence } = divergence.branch;
  const last = evidence.findLast((one) => one.lineage.timeline === lineage.timeline);
  const [bornUs, lastUs] = [await divergence.bornUs(), await lastCommitOf(divergence)];
  const place = last ? `of ${placeOf(last.backup)}` : 'which has only WAL';
  if (lastUs === 0) return `timeline ${lineage.timeline}, ${place}, shows no commit of its own yet`;
  const since = bornUs > 0 && bornUs < Infinity ? ` from ${describeTimestamp(bornUs)}` : '';
  return `timeline ${lineage.timeline}, ${place}, goes${since} to ${describeTimestamp(lastUs)}`;
}
