import { figure, paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report } from '../../suite.js';
import { DISTANCE } from '../../support/distance.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';

const LIMITS = { firstSeconds: 5, fetchedPercent: 2, tenfold: 1.3, scan: 2, fill: 1.5, pgbench: 0.7 };

export type FirstQuery = Record<'seconds' | 'fetchedMiB', number>;
type Rates = Record<'reads' | 'writes', number>;

export interface ServingRound {
  small: FirstQuery;
  large: FirstQuery;
  scan: Record<'seconds' | 'sizeMiB', number>;
  restoreSeconds: number;
  fillSeconds: number;
  served: Rates;
  ordinary: Rates;
}

export interface ServingFigures {
  smallMiB: number;
  largeMiB: number;
  rounds: ServingRound[];
}

export function presentServing(report: Report<ServingFigures>): Presentation {
  const { smallMiB, largeMiB, rounds } = report.figures;
  const [small, large] = [medians(rounds.map((one) => one.small)), medians(rounds.map((one) => one.large))];
  const [served, ordinary] = [medians(rounds.map((one) => one.served)), medians(rounds.map((one) => one.ordinary))];
  const scan = medians(rounds.map((one) => one.scan));
  const { restore, fill } = medians(rounds.map((one) => ({ restore: one.restoreSeconds, fill: one.fillSeconds })));
  const restoreOfScanned = (restore * scan.sizeMiB) / smallMiB;
  const verdicts = [
    judge('first query: s', small.seconds, { atMost: LIMITS.firstSeconds }),
    judge('first query: % of the cluster downloaded', (100 * small.fetchedMiB) / smallMiB, {
      below: LIMITS.fetchedPercent,
    }),
    judge('first query at ten times the data, ratio', large.seconds / small.seconds, { atMost: LIMITS.tenfold }),
    judge('cold scan, ratio to a restore of as many bytes', scan.seconds / restoreOfScanned, { atMost: LIMITS.scan }),
    judge('whole fill, ratio to a restore', fill / restore, { atMost: LIMITS.fill }),
    judge('pgbench read-only, ratio to an ordinary directory', served.reads / ordinary.reads, {
      atLeast: LIMITS.pgbench,
    }),
    judge('pgbench read-write, the same', served.writes / ordinary.writes, { atLeast: LIMITS.pgbench }),
  ];
  const first = (sizeMiB: number, { seconds, fetchedMiB }: FirstQuery): string[] => [
    `First query on ${figure(sizeMiB / 1024)} GiB`,
    `${figure(seconds)} s, ${figure(fetchedMiB)} MiB downloaded`,
    '',
  ];
  const summary = paragraphs(
    table(
      ['', 'serve', 'restore, or an ordinary directory'],
      [
        first(smallMiB, small),
        first(largeMiB, large),
        [
          `Scan of a cold table of ${figure(scan.sizeMiB)} MiB`,
          `${figure(scan.seconds)} s`,
          `${figure(restoreOfScanned)} s`,
        ],
        ['Until all is there', `${figure(fill)} s`, `${figure(restore)} s`],
        ['pgbench, read-only', `${figure(served.reads)}/s`, `${figure(ordinary.reads)}/s`],
        ['pgbench, read-write', `${figure(served.writes)}/s`, `${figure(ordinary.writes)}/s`],
      ],
    ),
    provenance(report, `serve --scale ${report.scale} --rounds ${rounds.length}`),
  );
  return {
    details: paragraphs(`With ${DISTANCE}:`, summary, verdictTable(verdicts)),
    regions: { serve: summary },
    verdicts,
  };
}
