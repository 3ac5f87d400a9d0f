import { type Cell, paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';
import { OURS } from '../push/contenders.js';

export const ARCHIVER_NAMES = ['ours', 'baseline'] as const;

/** 1.25 times as fast. */
const DRAIN_RATIO_MAX = 0.8;
const REPLAY_RATIO_MAX = 1;
const DELTA_WRITTEN_PERCENT = 10;

const DELTA_COLUMNS = {
  dataMiB: 'cluster MiB',
  changedMiB: 'changed MiB',
  writtenMiB: 'written MiB',
  kernelWrittenMiB: 'kernel write_bytes MiB',
  deltaSeconds: 'delta restore s',
  fullSeconds: 'full restore s',
};

export type ArchiverName = (typeof ARCHIVER_NAMES)[number];
export type WalRun = Record<'drainSeconds' | 'replaySeconds' | 'storedMiB', number>;
export type DeltaRun = Record<keyof typeof DELTA_COLUMNS, number>;

export interface WalFigures {
  segments: number;
  baselineVersion: string;
  runs: Record<ArchiverName, WalRun[]>;
  delta: DeltaRun;
}

export function presentWal(report: Report<WalFigures>): Presentation {
  const { segments, baselineVersion, runs, delta } = report.figures;
  const [ours, baseline] = [medians(runs.ours), medians(runs.baseline)];
  // The tool does not mark its own work: the larger count is the one that is judged.
  const writtenPercent = (100 * Math.max(delta.writtenMiB, delta.kernelWrittenMiB)) / delta.dataMiB;
  const verdicts = [
    judge('archive s, ratio to pgBackRest', ours.drainSeconds / baseline.drainSeconds, { atMost: DRAIN_RATIO_MAX }),
    judge('replay s, ratio to pgBackRest', ours.replaySeconds / baseline.replaySeconds, { atMost: REPLAY_RATIO_MAX }),
    judge('delta restore, % of the cluster written', writtenPercent, { below: DELTA_WRITTEN_PERCENT }),
  ];
  const row = (label: string, { drainSeconds, replaySeconds, storedMiB }: WalRun): Cell[] => [
    label,
    drainSeconds,
    (60 * segments) / drainSeconds,
    storedMiB,
    replaySeconds,
  ];
  const details = paragraphs(
    provenance(report, `wal --scale ${report.scale} --rounds ${runs.ours.length}`),
    table(
      [`${segments} segments`, 'archive s', 'segments a minute', 'stored MiB', 'replay s'],
      [row(OURS, ours), row(`${baselineVersion}, asynchronous`, baseline)],
    ),
    table(Object.values(DELTA_COLUMNS), [
      (Object.keys(DELTA_COLUMNS) as (keyof DeltaRun)[]).map((name) => delta[name]),
    ]),
    verdictTable(verdicts),
  );
  return { details, verdicts };
}
