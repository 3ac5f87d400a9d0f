import { type Cell, figure, paragraphs, table } from '../../../report/markdown.js';
import { judge, type Verdict, verdictTable } from '../../../report/verdicts.js';
import type { Presentation, Report } from '../../../suite.js';
import { provenance } from '../../../support/machine.js';
import { medians } from '../../../support/median.js';

export const ORIGINS = ['incremental', 'full'] as const;

const PEER_RATIO_MAX = 0.5;
const UNCHANGED_STORED_PERCENT = 0.1;
const SMALL_CHANGE_READ_PERCENT = 10;
const RESTORE_RATIO_MAX = 1.5;
const PACKS_RATIO_MAX = 2;

/** Compaction is left out of what was read and stored. */
export interface PushFigures extends Record<'dataMiB' | 'readMiB' | 'storedMiB', number> {
  method: string;
}

export interface Sizes extends Record<'full' | 'unchanged' | 'scattered', PushFigures> {
  peer: { version: string; storedMiB: number } | null;
}

export type RestoreRun = Record<'wallSeconds' | 'cpuSeconds' | 'peakMemoryMiB', number>;

export interface History {
  keepLast: number;
  pushes: Record<'changeMiB' | 'compactionMiB' | 'packsMiB', number>[];
  /** The packs of a full backup taken before the pushes, and of one taken after them. */
  firstFullMiB: number;
  lastFullMiB: number;
  repositoryMiB: number;
  restores: Record<(typeof ORIGINS)[number], RestoreRun[]>;
}

export interface IncrementalFigures {
  sizes: Sizes;
  /** The cluster of `smallChange` and `history`. */
  smaller: { version: number; scale: number };
  smallChange: PushFigures;
  history: History;
}

export function presentIncremental(report: Report<IncrementalFigures>): Presentation {
  const { sizes, smaller, smallChange, history } = report.figures;
  const { peer } = sizes;
  const verdicts = [
    judge(
      "scattered updates, stored, ratio to pgBackRest's block incremental",
      peer && sizes.scattered.storedMiB / peer.storedMiB,
      { atMost: PEER_RATIO_MAX },
    ),
    judge('unchanged, % of the cluster stored', (100 * sizes.unchanged.storedMiB) / sizes.unchanged.dataMiB, {
      below: UNCHANGED_STORED_PERCENT,
    }),
    judge('small change, % of the cluster read', (100 * smallChange.readMiB) / smallChange.dataMiB, {
      below: SMALL_CHANGE_READ_PERCENT,
    }),
    ...judgeHistory(history),
  ];
  const row = (label: string, push: PushFigures): Cell[] => [
    label,
    push.method,
    push.dataMiB,
    push.readMiB,
    push.storedMiB,
  ];
  const source = provenance(report, `incremental --scale ${report.scale} --rounds ${history.restores.full.length}`);
  const pushes = table(
    ['push', 'changes', 'cluster MiB', 'read MiB', 'stored MiB'],
    [
      row('first', sizes.full),
      row('unchanged', sizes.unchanged),
      row('scattered updates', sizes.scattered),
      row(`small change, PostgreSQL ${smaller.version}, scale ${smaller.scale}`, smallChange),
    ],
  );
  const peerSize = peer ? `${peer.version} stored ${figure(peer.storedMiB)} MiB for the scattered updates.` : '';
  return {
    details: paragraphs(source, pushes, peerSize, ...describeHistory(history), verdictTable(verdicts)),
    regions: { incremental: paragraphs(pushes, peerSize, summarizeHistory(history), source) },
    verdicts,
  };
}

function judgeHistory({ pushes, lastFullMiB, restores }: History): Verdict[] {
  const after = `after ${pushes.length} pushes`;
  const restoreRatio = medians(restores.incremental).wallSeconds / medians(restores.full).wallSeconds;
  return [
    judge(`restore s ${after}, ratio to a fresh full`, restoreRatio, { atMost: RESTORE_RATIO_MAX }),
    judge(`packs needed ${after}, ratio to a fresh full`, Number(pushes.at(-1)?.packsMiB) / lastFullMiB, {
      atMost: PACKS_RATIO_MAX,
    }),
  ];
}

function summarizeHistory({ pushes, restores }: History): string {
  const [last, full] = ORIGINS.map((origin) => figure(medians(restores[origin]).wallSeconds));
  return (
    `The last of ${pushes.length} incrementals restored in ${last} s, and a new full backup in ${full} s.\n` +
    describeMeanPush(pushes)
  );
}

function describeMeanPush(pushes: History['pushes']): string {
  const mean = (name: 'changeMiB' | 'compactionMiB'): string =>
    figure(pushes.reduce((sum, push) => sum + push[name], 0) / pushes.length);
  return `On average a push stored ${mean('changeMiB')} MiB of changes and ${mean('compactionMiB')} MiB for compaction.`;
}

function describeHistory({ keepLast, pushes, firstFullMiB, lastFullMiB, repositoryMiB, restores }: History): string[] {
  const worstRatio = Math.max(...pushes.map(({ packsMiB }) => packsMiB)) / Math.min(firstFullMiB, lastFullMiB);
  const row = (label: string, packsMiB: number, runs: RestoreRun[]): Cell[] => {
    const { wallSeconds, cpuSeconds, peakMemoryMiB } = medians(runs);
    return [label, packsMiB, wallSeconds, cpuSeconds, peakMemoryMiB];
  };
  return [
    table(
      ['restore from', 'packs MiB', 'wall s', 'CPU s', 'memory MiB'],
      [
        row(`the last of ${pushes.length} incrementals`, Number(pushes.at(-1)?.packsMiB), restores.incremental),
        row('a fresh full', lastFullMiB, restores.full),
      ],
    ),
    `${describeMeanPush(pushes)} ` +
      `In the worst round a backup's packs were ${figure(worstRatio)} times a full's. ` +
      `The repository ended at ${figure(repositoryMiB)} MiB for ${keepLast} backups.`,
  ];
}
