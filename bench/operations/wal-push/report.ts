import { figure, paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';

const DRAIN_RATE_RATIO_MIN = 1.6;
const STEADY_CPU_RATIO_MAX = 1;
const REPLAY_RATIO_MAX = 1;
const DELTA_WRITTEN_PERCENT = 10;
const DELTA_RATIO_MAX = 0.6;

export type ArchiverName = 'ours' | 'baseline' | 'walG';
export type WalRun = Record<'drainSeconds' | 'steadyCpuMs' | 'replaySeconds' | 'storedMiB', number>;
export type DeltaRun = Record<
  'dataMiB' | 'changedMiB' | 'writtenMiB' | 'kernelWrittenMiB' | 'deltaSeconds' | 'fullSeconds',
  number
>;

export interface WalFigures {
  segments: number;
  /** Ours, then pgBackRest, then WAL-G if it is there. */
  archivers: { name: ArchiverName; label: string; runs: WalRun[] }[];
  deltas: DeltaRun[];
}

export function presentWal(report: Report<WalFigures>): Presentation {
  const { segments, archivers, deltas } = report.figures;
  const [ours, ...peers] = archivers.map(({ runs }) => medians(runs)) as [WalRun, WalRun, ...WalRun[]];
  const [baseline] = peers;
  const delta = medians(deltas);
  // The tool does not mark its own work: the larger count is the one that is judged.
  const writtenMiB = Math.max(delta.writtenMiB, delta.kernelWrittenMiB);
  const peerSeconds = Math.min(...peers.map(({ drainSeconds }) => drainSeconds));
  const verdicts = [
    judge('archiving rate, ratio to the faster peer', peerSeconds / ours.drainSeconds, {
      atLeast: DRAIN_RATE_RATIO_MIN,
    }),
    judge('CPU for a segment, ratio to pgBackRest', ours.steadyCpuMs / baseline.steadyCpuMs, {
      atMost: STEADY_CPU_RATIO_MAX,
    }),
    judge('replay s, ratio to pgBackRest', ours.replaySeconds / baseline.replaySeconds, { atMost: REPLAY_RATIO_MAX }),
    judge('delta restore, % of the cluster written', (100 * writtenMiB) / delta.dataMiB, {
      below: DELTA_WRITTEN_PERCENT,
    }),
    judge('delta restore s, ratio to a full one', delta.deltaSeconds / delta.fullSeconds, { atMost: DELTA_RATIO_MAX }),
  ];
  const rows = archivers.map(({ label, runs }) => {
    const { drainSeconds, steadyCpuMs, storedMiB, replaySeconds } = medians(runs);
    return [label, drainSeconds, steadyCpuMs, storedMiB, replaySeconds];
  });
  const summary = paragraphs(
    table([`${segments} segments`, 'backlog s', 'steady CPU ms', 'stored MiB', 'replay s'], rows),
    `With ${figure(delta.changedMiB)} of ${figure(delta.dataMiB)} MiB changed, \`restore --delta\` took ` +
      `${figure(delta.deltaSeconds)} s and wrote ${figure(writtenMiB)} MiB. A full restore took ${figure(delta.fullSeconds)} s.`,
    provenance(report, `wal --scale ${report.scale} --rounds ${deltas.length}`),
  );
  return { details: paragraphs(summary, verdictTable(verdicts)), regions: { wal: summary }, verdicts };
}
