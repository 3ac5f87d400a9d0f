import { paragraphs, table } from '../report/markdown.js';
import { judge, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report } from '../suite.js';
import { provenance } from '../support/machine.js';

export const MEMORY_CAP_MIB = 256;
const OFF_PERCENT = 5;

export interface RateRun {
  command: string;
  flag: string;
  /** This and the next two are a second's worth, in bytes or reads. */
  cap: number;
  measured: number;
  busiestSecond: number;
}

export interface CapsFigures {
  rates: RateRun[];
  memory: { label: string; peakMemoryMiB: number }[];
}

export function presentCaps(report: Report<CapsFigures>): Presentation {
  const { rates, memory } = report.figures;
  const worstOff = Math.max(...rates.map(({ cap, measured }) => Math.abs((100 * measured) / cap - 100)));
  const verdicts = [
    judge('rate, % off its cap (worst case)', worstOff, { atMost: OFF_PERCENT }),
    judge('memory MiB (worst case)', Math.max(...memory.map((run) => run.peakMemoryMiB)), { below: MEMORY_CAP_MIB }),
  ];
  const details = paragraphs(
    provenance(report, `caps --scale ${report.scale}`),
    table(
      ['command', 'cap', 'measured, % of cap', 'busiest second, % of cap'],
      rates.map(({ command, flag, cap, measured, busiestSecond }) => [
        command,
        `\`${flag} ${flag.endsWith('iops') ? cap : `${cap / 1e6}MB/s`}\``,
        (100 * measured) / cap,
        (100 * busiestSecond) / cap,
      ]),
    ),
    table(
      [`with \`--max-memory ${MEMORY_CAP_MIB}MiB\`, S3 over TLS`, 'memory MiB'],
      memory.map(({ label, peakMemoryMiB }) => [label, peakMemoryMiB]),
    ),
    verdictTable(verdicts),
  );
  return { details, verdicts };
}
