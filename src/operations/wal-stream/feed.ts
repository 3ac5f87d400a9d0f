import { EventEmitter } from 'node:events';
import { allocateAligned } from '../../io/aligned-buffer.js';
import type { WalSegment } from '../../postgres/wal/segment.js';
import { Reception, type StreamedCluster } from './reception.js';

/** What passes from the server to the repositories. The server's side never waits for theirs. */
export class Feed {
  /** The latest. It stays when its connection ends, since what it holds may not be stored yet. */
  reception: Reception | null = null;
  /** The service is stopping, so nothing is to be put off. */
  isEnding = false;
  readonly #events = new EventEmitter().setMaxListeners(0);
  #buffer: Buffer = Buffer.alloc(0);

  begin(streamed: StreamedCluster, first: WalSegment): Reception {
    const { walSegmentSize } = streamed.cluster.control;
    this.reception?.segment.close();
    if (this.#buffer.length !== walSegmentSize) this.#buffer = allocateAligned(walSegmentSize);
    this.reception = new Reception(streamed, first, this.#buffer, {
      onWal: () => this.#events.emit('wal'),
      onSegment: () => this.#events.emit('turn'),
    });
    this.#events.emit('turn');
    return this.reception;
  }

  end(): void {
    this.isEnding = true;
    this.#events.emit('turn');
  }

  /** Resolves after `timeoutMs`, with a new segment, at the end, or if `wantsWal` with any new bytes. */
  wait(timeoutMs: number, wantsWal: boolean): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.#events.off('turn', wake).off('wal', wake);
        resolve();
      };
      const timer = Number.isFinite(timeoutMs) ? setTimeout(wake, timeoutMs) : undefined;
      this.#events.on('turn', wake);
      if (wantsWal) this.#events.on('wal', wake);
    });
  }
}
