import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { deliver } from '../../archive/deliver.js';
import { segmentsInFlight } from '../../archive/prefetch-limits.js';
import { BufferPool } from '../../io/buffer-pool.js';
import { parseSegmentName, segmentName, segmentsBetween } from '../../postgres/wal/segment.js';
import type { WalSource } from './fetch-plan.js';
import type { PrefetchSetup } from './prefetch-spool.js';

/** Keeps the segments that follow the one being replayed in the spool. */
export class PrefetchWindow {
  readonly #readers: WalSource;
  readonly #setup: PrefetchSetup;
  readonly #buffers: BufferPool;
  readonly #inFlight = new Map<string, Promise<boolean>>();
  /** The segment being replayed, then those that have been started since. */
  #names: string[] = [];

  constructor(readers: WalSource, setup: PrefetchSetup) {
    this.#readers = readers;
    this.#setup = setup;
    const capacity = segmentsInFlight(setup.segmentBytes);
    this.#buffers = new BufferPool({ capacity, bufferBytes: setup.segmentBytes });
  }

  /** Puts a file in the spool. False only if the archive lacked it after this call began: no earlier miss counts. */
  async provide(name: string): Promise<boolean> {
    if (await this.#inFlight.get(name)) return true;
    return existsSync(join(this.#setup.spool, name)) || this.#fetch(name);
  }

  /** Moves the window to follow `name`, on its timeline. Anything but a segment leaves it where it is. */
  follow(name: string): void {
    const { spool, segmentBytes, window } = this.#setup;
    const at = parseSegmentName(name, segmentBytes);
    if (!at) return;
    const started = this.#names;
    const stopLsn = at.startLsn + BigInt((window + 1) * segmentBytes);
    this.#names = segmentsBetween(at.timeline, at.startLsn, stopLsn, segmentBytes).map((segment) =>
      segmentName(segment, segmentBytes),
    );
    for (const entry of readdirSync(spool)) {
      const isPassed = parseSegmentName(entry, segmentBytes) && !this.#names.includes(entry);
      if (isPassed) rmSync(join(spool, entry), { force: true });
    }
    for (const next of this.#names.slice(1)) {
      if (started.includes(next) || this.#inFlight.has(next)) continue;
      // A failure matters only if replay gets that far, and the file is then asked for again.
      const fetching = this.#fetch(next).catch(() => false);
      this.#inFlight.set(next, fetching);
      void fetching.then(() => this.#inFlight.delete(next));
    }
  }

  async #fetch(name: string): Promise<boolean> {
    const buffer = await this.#buffers.acquire();
    try {
      const content = await this.#readers.read(name, buffer);
      if (content) await deliver(content, join(this.#setup.spool, name), '.');
      return content !== null;
    } finally {
      this.#buffers.release(buffer);
    }
  }
}
