import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** The starts of paths under test/, roughly in order of the time that their files take. */
const SLOWEST = [
  'model/',
  'faults/',
  'server/',
  'archive/',
  'recovery/',
  'operations/setup/install/',
  'docs/debian',
  'docs/runbook',
  'operations/drill/drill',
  'operations/push/',
  'mirrors/',
  'storage/s3/',
  'operations/wal-',
  'postgres/wal/digest',
  'postgres/summaries/changed-blocks',
  'operations/',
];

/** Leaves short files for the end, so that no core idles there. A fresh checkout has no timings for vitest to go by. */
export class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => {
      const index = SLOWEST.findIndex((start) => moduleId.startsWith(`${this.ctx.config.root}/test/${start}`));
      return index < 0 ? SLOWEST.length : index;
    };
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}
