// Which unchanged data an incremental reads all the same, so that no short cut hides rot for long.
import { crc32c } from '../../../common/crc32c.js';
import { SPAN_BYTES } from '../../../repository/format/layout.js';
import type { Manifest } from '../../../repository/format/manifest.js';
import type { Range } from '../worker/read-span.js';

/** Every byte belongs to one share, by its file's path and its offset, and pushes take the shares in turn. */
const SHARES = 30;
const PIECE_BYTES = 1024 * 1024;
/** From here on whole spans make even shares too, and spare a push the indexes of all the other spans. */
const WHOLE_SPANS_FROM_BYTES = 16 * 1024 ** 3;

/** The share after the parent's. */
export class Reread {
  readonly share: number;
  readonly #pieceBytes: number;

  constructor({ summary, contents }: Manifest) {
    this.share = ((contents.rereadShare ?? -1) + 1) % SHARES;
    this.#pieceBytes = summary.bytesTotal < WHOLE_SPANS_FROM_BYTES ? PIECE_BYTES : SPAN_BYTES;
  }

  /** What lies in this share of span number `span` of a file, which is `bytes` long. */
  rangesOf(path: string, span: number, bytes: number): Range[] {
    const pieceBytes = this.#pieceBytes;
    const shareOfFirst = (crc32c(Buffer.from(path)) + (span * SPAN_BYTES) / pieceBytes) % SHARES;
    const ranges: Range[] = [];
    for (let at = ((this.share - shareOfFirst + SHARES) % SHARES) * pieceBytes; at < bytes; at += SHARES * pieceBytes) {
      ranges.push([at, Math.min(pieceBytes, bytes - at)]);
    }
    return ranges;
  }
}

/** How much of `reread` is not read anyway, as a part of `changed`. */
export function bytesBeyond(reread: readonly Range[], changed: readonly Range[]): number {
  let beyond = 0;
  for (const [start, bytes] of reread) {
    let shared = 0;
    for (const [at, length] of changed)
      shared += Math.max(0, Math.min(start + bytes, at + length) - Math.max(start, at));
    beyond += Math.max(0, bytes - shared);
  }
  return beyond;
}
