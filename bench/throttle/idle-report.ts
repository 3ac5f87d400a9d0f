import { figure, paragraphs, table } from '../report/markdown.js';
import { judge, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report } from '../suite.js';
import { provenance } from '../support/machine.js';
import { median, medians } from '../support/median.js';
import type { StoreName } from '../support/stores.js';

const AUTO_TO_OFF_RATIO = 1.05;

/** The wall seconds of two pushes, one straight after the other. */
export type Pair = Record<'auto' | 'off', number>;

export interface IdleFigures {
  rounds: number;
  stores: { store: StoreName; pairs: Pair[] }[];
}

export function presentIdle(report: Report<IdleFigures>): Presentation {
  const { rounds, stores } = report.figures;
  const ratios = (pairs: Pair[]): number[] => pairs.map(({ auto, off }) => auto / off);
  const verdicts = stores.map(({ store, pairs }) =>
    judge(`wall s, --pace auto to off (${store})`, median(ratios(pairs)), { atMost: AUTO_TO_OFF_RATIO }),
  );
  const rows = stores.map(({ store, pairs }) => {
    const { auto, off } = medians(pairs);
    const spread = `${figure(Math.min(...ratios(pairs)))} to ${figure(Math.max(...ratios(pairs)))}`;
    return [store, pairs.length, auto, off, spread];
  });
  const details = paragraphs(
    provenance(report, `idle --scale ${report.scale} --rounds ${rounds}`),
    table(['store', 'pairs', 'auto, wall s', 'off, wall s', 'ratio by pair'], rows),
    verdictTable(verdicts),
  );
  return { details, verdicts };
}
