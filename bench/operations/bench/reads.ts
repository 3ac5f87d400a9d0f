import { type BenchResult, benchReads } from 'direct-backup';
import { datasetCluster } from '../../datasets/dataset.js';
import { paragraphs, table } from '../../report/markdown.js';
import { GIB, MIB } from '../../report/units.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import { evict } from '../../support/page-cache.js';

const ROW_BYTES = GIB;

/** Buffered against direct reads of the data set, across read sizes and reader counts. Every row starts cold. */
export const reads: Suite<BenchResult> = { measure, present };

async function measure({ scale, scratch }: SuiteOptions): Promise<BenchResult> {
  const dir = await datasetCluster('fresh', scale, scratch);
  const makeCold = (): Promise<void> => evict([dir]);
  await makeCold();
  return benchReads({ dir, maxBytes: ROW_BYTES, beforeEach: makeCold, onWarning: console.error });
}

function present(report: Report<BenchResult>): Presentation {
  const { rows } = report.figures;
  const figures = table(
    ['reads', 'size KiB', 'readers', 'MiB/s', 'CPU s/GiB', 'cache MiB'],
    rows.map((row) => [
      row.mode,
      row.readSize / 1024,
      row.readers,
      row.bytesPerSecond / MIB,
      row.cpuSecondsPerGiB,
      row.cacheGainedBytes === null ? 'unknown' : row.cacheGainedBytes / MIB,
    ]),
  );
  return { details: paragraphs(provenance(report, `reads --scale ${report.scale}`), figures), verdicts: [] };
}
