import { createHash, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { markOfPrevious } from '../../archive/continuity.js';
import type { PieceContent } from '../../archive/stream/piece.js';
import { discardAligned } from '../../io/aligned-buffer.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { digestSegment } from '../../postgres/wal/digest.js';
import { previousRange } from '../../postgres/wal/seam.js';
import { segmentName, type WalSegment } from '../../postgres/wal/segment.js';

/** The segment that the server is writing, as far as it has been received. */
export class OpenSegment implements WalSegment {
  readonly timeline: number;
  readonly startLsn: bigint;
  readonly name: string;
  readonly run = randomBytes(4).toString('hex');
  /** How many bytes are at hand. None, once it is closed. */
  end = 0;
  readonly #cluster: DataDirectory;
  readonly #buffer: Buffer;
  #hash = createHash('sha256');
  #hashedBytes = 0;
  #previousMark: string | null | undefined;

  /** It has `buffer`, which is aligned and as long as a segment, until it is closed. */
  constructor(cluster: DataDirectory, { timeline, startLsn }: WalSegment, buffer: Buffer) {
    this.timeline = timeline;
    this.startLsn = startLsn;
    this.name = segmentName(this, buffer.length);
    this.#cluster = cluster;
    this.#buffer = buffer;
  }

  /** Returns how many of the bytes belong to this segment. */
  append(wal: Buffer): number {
    const taken = wal.copy(this.#buffer, this.end);
    this.end += taken;
    return taken;
  }

  close(): void {
    discardAligned(this.#buffer);
    [this.end, this.#hashedBytes, this.#hash] = [0, 0, createHash('sha256')];
  }

  /** Call it before `contentFrom`. It has work to do only until the first record has been received. */
  async notePrevious(): Promise<void> {
    if (this.#previousMark !== undefined || this.end === 0) return;
    const { startLsn } = this;
    const { dir, version } = this.#cluster;
    const { seam } = digestSegment(this.#buffer.subarray(0, this.#clearPage()), { version, startLsn });
    if (!seam || !previousRange(seam, startLsn, this.#buffer.length)) return;
    const mark = await markOfPrevious(join(dir, 'pg_wal', this.name), this, this.#buffer, seam, this.#cluster);
    this.#previousMark ??= mark;
  }

  /** Up to `end`. Its WAL is valid only until more is received. */
  contentFrom(start: number): PieceContent {
    this.#hash.update(this.#buffer.subarray(this.#hashedBytes, this.end));
    this.#hashedBytes = this.end;
    const info = {
      segmentBytes: this.#buffer.length,
      hash: this.#hash.copy().digest('hex'),
      previousMark: this.#previousMark ?? null,
      storedAt: new Date().toISOString(),
    };
    return { info, wal: this.#buffer.subarray(start, this.end) };
  }

  /** Clears what an earlier segment left on the last page, of any size, and returns where that page ends. */
  #clearPage(): number {
    const pageEnd = Math.ceil(this.end / 2 ** 16) * 2 ** 16;
    this.#buffer.fill(0, this.end, pageEnd);
    return pageEnd;
  }
}
