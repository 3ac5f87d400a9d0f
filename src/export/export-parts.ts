import type { Job } from '../pipeline/job.js';
import type { Entry } from '../repository/file-list.js';
import type { Summary } from '../repository/manifest.js';
import type { Repository } from '../repository/repository.js';
import type { OrderedReader } from './ordered-reader.js';
import type { TarOutput } from './tar-output.js';

/** What the parts of one export share. */
export interface ExportParts {
  readonly job: Job;
  readonly repository: Repository;
  readonly summary: Summary;
  readonly reader: OrderedReader;
  readonly tar: TarOutput;
  readonly entries: () => AsyncGenerator<Entry>;
}
