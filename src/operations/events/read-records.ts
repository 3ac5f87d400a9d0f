import type { Job } from '../../job/job.js';
import { factsOf } from '../../postgres/versions.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { RECORD_HEADER } from '../../postgres/wal/record.js';
import { RecordBody } from '../../postgres/wal/record-body.js';
import { type WalkedSegment, WalRecordList } from '../../postgres/wal/record-list.js';
import { SegmentStream } from './segment-stream.js';
import type { Stretch } from './stretches.js';

export interface RecordReader {
  /** The resource managers whose records it gets. */
  readonly managers: readonly number[];
  /** The arguments hold until the promise settles. There is none for most records, since it would take longer than they. */
  take(record: RecordBody, lsnOf: () => bigint): Promise<void> | undefined;
}

/** Hands `reader` the records of a stretch in order, from its backup's start. */
export async function readRecords(
  job: Job,
  { stored, walPath, segments }: Stretch,
  reader: RecordReader,
): Promise<void> {
  const { version, pageSize, walSegmentSize } = walPath.backup;
  const startLsn = parseLsn(walPath.backup.startLsn);
  const body = new RecordBody(factsOf(version), pageSize);
  /** Those in which a record may have begun that has not ended, the nearest first. */
  let earlier: WalkedSegment[] = [];
  job.bytesTotal += segments * walSegmentSize;
  const stream = new SegmentStream(job, stored.repositories, walPath);
  for await (const segment of stream.read(segments)) {
    job.signal.throwIfAborted();
    const { starts, tail } = segment.walk;
    const list = await WalRecordList.of(segment, async (distance) => earlier[distance - 1] ?? null);
    const [straddling] = list.length > starts.length ? list.forwards() : [];
    if (straddling && straddling.lsn >= startLsn && reader.managers.includes(straddling.type >> 8)) {
      body.moveTo(straddling.bytes(), 0);
      await reader.take(body, () => straddling.lsn);
    }
    const cursor = new Cursor(segment, Number(startLsn - segment.startLsn), body, reader);
    for (let wait = cursor.advance(); wait; wait = cursor.advance()) await wait;

    if (starts.length > 0 || tail) {
      for (const done of earlier) stream.release(done);
      earlier = [];
    }
    earlier.unshift(segment);
    job.advance(walSegmentSize);
  }
}

/** A place among the records that lie wholly in one segment. */
class Cursor {
  readonly #segment: WalkedSegment;
  readonly #fromAt: number;
  readonly #body: RecordBody;
  readonly #reader: RecordReader;
  readonly #isWanted = new Uint8Array(256);
  #index = 0;

  constructor(segment: WalkedSegment, fromAt: number, body: RecordBody, reader: RecordReader) {
    this.#segment = segment;
    this.#fromAt = Math.max(0, fromAt);
    this.#body = body;
    this.#reader = reader;
    for (const manager of reader.managers) this.#isWanted[manager] = 1;
  }

  /** Goes on until the reader has to wait, or else to the end. */
  advance(): Promise<void> | undefined {
    const { content, records, walk } = this.#segment;
    while (this.#index < walk.starts.length) {
      const at = walk.starts[this.#index++] as number;
      if (at < this.#fromAt || !this.#isWanted[records.read(at, RECORD_HEADER.managerAt, 1)]) continue;
      const bytes = records.read(at, 0, 4);
      if (records.locate(at, bytes - 1) === at + bytes - 1) this.#body.moveTo(content, at);
      else this.#body.moveTo(records.copy(at, bytes), 0);
      const wait = this.#reader.take(this.#body, this.#lsn);
      if (wait) return wait;
    }
    return undefined;
  }

  readonly #lsn = (): bigint => this.#segment.startLsn + BigInt(this.#segment.walk.starts[this.#index - 1] as number);
}
