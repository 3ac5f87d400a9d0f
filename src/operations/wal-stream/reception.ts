import type { DataDirectory } from '../../postgres/data-directory.js';
import type { WalSegment } from '../../postgres/wal/segment.js';
import { OpenSegment } from './open-segment.js';

/** The cluster whose WAL is received, and the source that it is stored as. */
export interface StreamedCluster {
  readonly cluster: DataDirectory;
  readonly source: string;
}

interface Listeners {
  onWal(): void;
  onSegment(): void;
}

/** The WAL of one replication connection. Only the open segment is held: a finished one is archived from pg_wal. */
export class Reception implements StreamedCluster {
  readonly cluster: DataDirectory;
  readonly source: string;
  segment: OpenSegment;
  /** Hears whenever a repository has got further. */
  onDurable = (): void => {};
  readonly #buffer: Buffer;
  readonly #listeners: Listeners;

  constructor({ cluster, source }: StreamedCluster, first: WalSegment, buffer: Buffer, listeners: Listeners) {
    this.cluster = cluster;
    this.source = source;
    this.segment = new OpenSegment(cluster, first, buffer);
    this.#buffer = buffer;
    this.#listeners = listeners;
  }

  take(wal: Buffer): void {
    for (let rest = wal; rest.length > 0; ) {
      rest = rest.subarray(this.segment.append(rest));
      const { timeline, startLsn, end } = this.segment;
      if (end < this.#buffer.length) break;
      this.segment.close();
      this.segment = new OpenSegment(this.cluster, { timeline, startLsn: startLsn + BigInt(end) }, this.#buffer);
      this.#listeners.onSegment();
    }
    this.#listeners.onWal();
  }
}
