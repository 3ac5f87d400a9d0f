import { type HeapTuple, INFOMASK } from '../../../postgres/heap-page.js';
import type { BackupFiles } from './backup-files.js';

/** `open` also stands for one that the WAL has aborted, or that a crash has ended: neither will ever commit. */
type Outcome = 'committed' | 'aborted' | 'open';

// access/transam/clog.c
const OUTCOMES: readonly Outcome[] = ['open', 'committed', 'aborted', 'open'];
const XIDS_PER_BYTE = 4;
const PAGES_PER_SEGMENT = 32;
const FIRST_NORMAL_XID = 3;
const XIDS_PER_BITMAP = 4096;

/** How the transactions ended that changed a catalog: by the backup's pg_xact, and the commits in the WAL since. */
export class CommitLog {
  readonly #files: BackupFiles;
  readonly #xidsPerSegment: number;
  readonly #segments = new Map<number, Buffer | null>();
  readonly #commits = new Map<number, Buffer>();

  constructor(files: BackupFiles, pageBytes: number) {
    this.#files = files;
    this.#xidsPerSegment = pageBytes * XIDS_PER_BYTE * PAGES_PER_SEGMENT;
  }

  noteCommit(xid: number): void {
    const number = Math.floor(xid / XIDS_PER_BITMAP);
    const bitmap = this.#commits.get(number) ?? Buffer.alloc(XIDS_PER_BITMAP / 8);
    const at = (xid % XIDS_PER_BITMAP) >> 3;
    bitmap.writeUInt8(bitmap.readUInt8(at) | (1 << (xid & 7)), at);
    this.#commits.set(number, bitmap);
  }

  /** Of the transaction that made a row's version. */
  async ofInsert({ xmin, infomask }: HeapTuple): Promise<Outcome> {
    // A frozen row has both bits.
    if (infomask & INFOMASK.xminCommitted) return 'committed';
    return infomask & INFOMASK.xminInvalid ? 'aborted' : this.#outcomeOf(xmin);
  }

  /** Of the one that ended it; `aborted` if none has. */
  async ofDelete({ xmax, infomask }: HeapTuple): Promise<Outcome> {
    if (infomask & (INFOMASK.xmaxInvalid | INFOMASK.xmaxLockOnly)) return 'aborted';
    // It was updated while another had locked it. Which member did so is in pg_multixact, and updates seldom abort.
    return infomask & (INFOMASK.xmaxCommitted | INFOMASK.xmaxIsMulti) ? 'committed' : this.#outcomeOf(xmax);
  }

  async #outcomeOf(xid: number): Promise<Outcome> {
    if (xid < FIRST_NORMAL_XID) return xid === 0 ? 'aborted' : 'committed';
    const bits = this.#commits.get(Math.floor(xid / XIDS_PER_BITMAP))?.[(xid % XIDS_PER_BITMAP) >> 3] ?? 0;
    if (bits & (1 << (xid & 7))) return 'committed';
    const number = Math.floor(xid / this.#xidsPerSegment);
    if (!this.#segments.has(number))
      this.#segments.set(
        number,
        await this.#files.commitLogSegment(number.toString(16).toUpperCase().padStart(4, '0')),
      );
    const byte = this.#segments.get(number)?.[Math.floor((xid % this.#xidsPerSegment) / XIDS_PER_BYTE)] ?? 0;
    return OUTCOMES[(byte >> (2 * (xid % XIDS_PER_BYTE))) & 3] as Outcome;
  }
}
