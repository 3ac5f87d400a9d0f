import { addon } from '../../../common/addon.js';
import { ALIGNMENT_BYTES, alignUp, allocateAligned } from '../../../io/aligned-buffer.js';
import type { DirectFile } from '../../../io/direct-file.js';

const REREADS_MAX = 5;

/** A page that failed its checksum and read the same again. */
export interface SuspectPage {
  readonly block: number;
  readonly lsn: bigint;
}

export interface PageChecksums {
  readonly pageSize: number;
  /** The block number of the file's first page within its relation. */
  readonly firstBlock: number;
}

/**
 * Checks the pages of `data`, which was read from `file` at `position`. A read can overlap PostgreSQL's write of the
 * page, so a page that fails is read again, and `data` is brought up to date if it has changed.
 */
export async function checkPages(
  file: DirectFile,
  position: number,
  data: Buffer,
  { pageSize, firstBlock }: PageChecksums,
): Promise<SuspectPage[]> {
  const suspects: SuspectPage[] = [];
  const startBlock = firstBlock + position / pageSize;
  let scratch: Buffer | undefined;
  for (const i of findUnsoundPages(data, pageSize, startBlock)) {
    const page = data.subarray(i * pageSize, (i + 1) * pageSize);
    const block = startBlock + i;
    const lead = (position + i * pageSize) % ALIGNMENT_BYTES;
    scratch ??= allocateAligned(alignUp(pageSize));
    const again = scratch.subarray(lead, lead + pageSize);
    // A page that is gone, or never holds still, is being written; replay has an image of it.
    for (let tries = 0; tries < REREADS_MAX; tries++) {
      if ((await file.read(scratch, position + i * pageSize - lead)) < lead + pageSize) break;
      if (again.equals(page)) {
        suspects.push({ block, lsn: lsnOf(page) });
        break;
      }
      again.copy(page);
      if (findUnsoundPages(page, pageSize, block).length === 0) break;
    }
  }
  return suspects;
}

function lsnOf(page: Buffer): bigint {
  return (BigInt(page.readUInt32LE(0)) << 32n) | BigInt(page.readUInt32LE(4));
}

interface Calls {
  findUnsoundPages(data: Uint8Array, pageBytes: number, firstBlock: number): number[];
}

/** Which whole pages of `data`, counted from 0, PostgreSQL would reject. The first has block number `firstBlock`. */
export function findUnsoundPages(data: Uint8Array, pageBytes: number, firstBlock: number): number[] {
  return addon<Calls>().findUnsoundPages(data, pageBytes, firstBlock);
}
