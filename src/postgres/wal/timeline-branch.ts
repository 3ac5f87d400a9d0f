// Recovery empties unlogged tables, so a cluster that was shut down cleanly and has nothing to replay is moved to its new
// timeline without one. The files are left as a server leaves them: a shutdown checkpoint is the timeline's first record.
import { type ControlFile, withCheckpoint } from '../control-file.js';
import { CONTINUES_RECORD, LONG_HEADER, LONG_HEADER_FLAG, PAGE_HEADER } from './page-header.js';
import { CHECKPOINT, mainDataAt, RECORD_HEADER, recordCrc } from './record.js';
import type { WalkedSegment, WalRecord } from './record-list.js';

export interface Branched {
  readonly control: Buffer;
  /** Of the new timeline. */
  readonly segments: readonly { readonly startLsn: bigint; readonly content: Buffer }[];
}

/** Begins `timeline` right after `last`, the shutdown checkpoint of `control`, which ends in `segment`. */
export function branchAfter(control: ControlFile, last: WalRecord, segment: WalkedSegment, timeline: number): Branched {
  const tape = new Tape(segment, last.endLsn, timeline);
  const lsn = tape.nextRecordLsn();
  const record = last.bytes();
  const checkpoint = record.subarray(mainDataAt(last.read));
  checkpoint.writeBigUInt64LE(lsn, CHECKPOINT.redoAt);
  checkpoint.writeUInt32LE(timeline, CHECKPOINT.timelineAt);
  checkpoint.writeUInt32LE(control.checkpointTimeline, CHECKPOINT.previousTimelineAt);
  checkpoint.writeBigInt64LE(BigInt(Math.floor(Date.now() / 1000)), control.layout.checkpoint.timeAt);
  record.writeBigUInt64LE(last.lsn, RECORD_HEADER.previousAt);
  record.writeUInt32LE(recordCrc(record), RECORD_HEADER.crcAt);
  tape.append(record);
  return { control: withCheckpoint(control, lsn, checkpoint), segments: tape.segments };
}

/** Writes WAL on from a position, beginning pages and segments as it comes to them. */
class Tape {
  readonly segments: { startLsn: bigint; content: Buffer }[] = [];
  readonly #model: Buffer;
  readonly #pageBytes: number;
  readonly #timeline: number;
  #lsn: bigint;

  constructor({ startLsn, content }: WalkedSegment, lsn: bigint, timeline: number) {
    this.#model = content;
    this.#pageBytes = content.readUInt32LE(LONG_HEADER.pageBytesAt);
    this.#timeline = timeline;
    this.#lsn = lsn;
    if (this.#at > 0) this.segments.push({ startLsn, content: Buffer.from(content).fill(0, this.#at) });
  }

  nextRecordLsn(): bigint {
    this.#beginPage(0);
    return this.#lsn;
  }

  append(record: Buffer): void {
    for (let done = 0; done < record.length; ) {
      this.#beginPage(record.length - done);
      const pageLeft = this.#pageBytes - (this.#at % this.#pageBytes);
      const copied = record.copy(this.#content, this.#at, done, done + pageLeft);
      done += copied;
      this.#lsn += BigInt(copied);
    }
  }

  /** Unless one is under way. `remainingBytes` is what is left of a record that began before it. */
  #beginPage(remainingBytes: number): void {
    if (this.#at % this.#pageBytes !== 0) return;
    const isFirst = this.#at === 0;
    if (isFirst) this.segments.push({ startLsn: this.#lsn, content: Buffer.alloc(this.#model.length) });
    const header = this.#content.subarray(this.#at, this.#at + (isFirst ? LONG_HEADER : PAGE_HEADER).bytes);
    this.#model.copy(header);
    const flags = (isFirst ? LONG_HEADER_FLAG : 0) | (remainingBytes > 0 ? CONTINUES_RECORD : 0);
    header.writeUInt16LE(flags, PAGE_HEADER.flagsAt);
    header.writeUInt32LE(this.#timeline, PAGE_HEADER.timelineAt);
    header.writeBigUInt64LE(this.#lsn, PAGE_HEADER.addressAt);
    header.writeUInt32LE(remainingBytes, PAGE_HEADER.remainingAt);
    this.#lsn += BigInt(header.length);
  }

  get #at(): number {
    return Number(this.#lsn % BigInt(this.#model.length));
  }

  get #content(): Buffer {
    return this.segments.at(-1)?.content as Buffer;
  }
}
