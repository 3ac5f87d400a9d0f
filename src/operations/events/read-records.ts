import { freeBytes } from '../../io/raw-bytes.js';
import type { Job } from '../../job/job.js';
import { factsOf } from '../../postgres/versions.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { RECORD_HEADER } from '../../postgres/wal/record.js';
import { RecordBody } from '../../postgres/wal/record-body.js';
import { type WalkedSegment, WalRecordList, walkSegment } from '../../postgres/wal/record-list.js';
import type { WalPath } from '../../recovery/wal-path.js';

/** Enough requests at once to hide a distant store's latency. */
const READ_AHEAD = { bytesMax: 64 * 2 ** 20, segmentsMax: 16 };

export interface RecordReader {
  /** The resource managers whose records it gets. */
  readonly managers: readonly number[];
  /** The arguments hold until the promise settles. There is none for most records, since it would take longer than they. */
  take(record: RecordBody, lsnOf: () => bigint): Promise<void> | undefined;
}

/** Hands `reader` the records from the backup's start that end in the first `count` segments of a path, in order. */
export async function readRecords(job: Job, walPath: WalPath, count: number, reader: RecordReader): Promise<void> {
  const { version, pageSize, walSegmentSize } = walPath.backup;
  const startLsn = parseLsn(walPath.backup.startLsn);
  const body = new RecordBody(factsOf(version), pageSize);
  /** Those in which a record may have begun that has not ended, the nearest first. */
  let earlier: WalkedSegment[] = [];
  job.bytesTotal += count * walSegmentSize;
  for await (const segment of walkedSegments(walPath, count)) {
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
      for (const { content } of earlier) freeBytes(content);
      earlier = [];
    }
    earlier.unshift(segment);
    job.advance(walSegmentSize);
  }
}

async function* walkedSegments(walPath: WalPath, count: number): AsyncGenerator<WalkedSegment> {
  const ahead = Math.min(READ_AHEAD.segmentsMax, Math.floor(READ_AHEAD.bytesMax / walPath.backup.walSegmentSize));
  const window: Promise<WalkedSegment>[] = [];
  for (const segment of walPath.segments.slice(0, count)) {
    const walked = walPath.content(segment).then((content) => walkSegment(content, segment.startLsn));
    walked.catch(() => {}); // It is awaited in its turn.
    window.push(walked);
    if (window.length >= ahead) yield* window.splice(0, 1);
  }
  while (window.length > 0) yield* window.splice(0, 1);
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
