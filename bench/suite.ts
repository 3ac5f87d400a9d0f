import type { ClusterName } from './datasets/dataset.js';
import type { LoadName } from './operations/backpressure/scenario.js';
import type { Contender } from './operations/push/contenders.js';
import type { Verdict } from './report/verdicts.js';
import type { Machine } from './support/machine.js';
import type { WorkloadName } from './support/pgbench.js';
import type { StoreName } from './support/stores.js';

export interface Suite<Figures> {
  /** Returns plain data, which goes into the JSON report. */
  measure(options: SuiteOptions): Promise<Figures>;
  /** Pure, so that a saved report can be shown and published again. */
  present(report: Report<Figures>): Presentation;
}

export interface SuiteOptions {
  scale: number;
  scratch: string;
  contenders: Contender[];
  clusters: ClusterName[];
  stores: StoreName[];
  /** The contenders' names, including those that only some suites have. */
  only: string[];
  workloads: WorkloadName[];
  /** What --case named. */
  caseWords: string[];
  loads: LoadName[];
  rounds: number;
  kills: number;
  files: number;
  sparseGiB: number;
  unpaced: boolean;
  allSteps: boolean;
}

export interface Report<Figures> {
  suite: string;
  startedAt: string;
  scale: number;
  machine: Machine;
  figures: Figures;
}

export interface Presentation {
  /** Every figure and target, for the console. */
  details: string;
  /** The short form, for each marked region of docs/performance.md. */
  regions?: Record<string, string>;
  /** The same for the README. */
  headlines?: Record<string, string>;
  /** SVG documents, by their names under docs/charts. */
  charts?: Record<string, string>;
  verdicts: Verdict[];
}
