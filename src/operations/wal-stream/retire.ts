import { randomBytes } from 'node:crypto';
import { emptyContent } from '../../archive/stream/piece.js';
import { WalStream } from '../../archive/stream/stream.js';
import { usageError } from '../../common/errors.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { APPLICATION_NAME, namesStandby } from '../../postgres/config/standby-names.js';
import type { Repository } from '../../repository/repository.js';
import type { StreamedCluster } from './reception.js';

/** Notes that the source has stopped streaming on purpose. Returns the size stored, which is 0 if it never streamed. */
export async function retireStream(repository: Repository, { cluster, source }: StreamedCluster): Promise<number> {
  if (namesStandby((await settingsOnDisk(cluster.dir))?.get('synchronous_standby_names'))) {
    throw usageError(
      `synchronous_standby_names has ${APPLICATION_NAME}, so without the service commits could wait for ever`,
      'take it out of that setting first, and reload the server',
    );
  }
  await repository.mustExist();
  const stream = new WalStream(repository, source, cluster.version);
  const segment = (await stream.open()).segments.at(-1);
  if (!segment) return 0;
  const content = emptyContent({ segmentBytes: cluster.control.walSegmentSize, storedAt: new Date().toISOString() });
  const place = { segment, start: 0, end: 0, run: randomBytes(4).toString('hex'), intervalMs: null };
  return stream.store(place, content);
}
