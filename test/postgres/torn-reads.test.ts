import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { crc32c } from '../../src/common/crc32c.js';
import { readWholeFile } from '../../src/io/whole-file.js';
import { checkPages } from '../../src/operations/push/worker/page-check.js';
import { parseControlFile, readControlFile } from '../../src/postgres/control-file.js';
import { valueIn } from '../operations/push/scenario.js';
import { startCluster } from '../support/cluster.js';

vi.mock('../../src/io/whole-file.js', { spy: true });

let [dir, control, page] = ['', Buffer.alloc(0), Buffer.alloc(0)];
beforeAll(async () => {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  const path = await valueIn(cluster, "pg_relation_filepath('pg_proc')");
  await cluster.stop();
  dir = cluster.dir;
  control = readFileSync(join(dir, 'global/pg_control'));
  page = readFileSync(join(dir, path)).subarray(0, 8192);
});

const torn = (bytes: Buffer, filler: number) => Buffer.from(bytes).fill(filler, 100, 120);

describe('pg_control', () => {
  const readsAs = (...reads: Buffer[]) => {
    vi.mocked(readWholeFile).mockReset();
    for (const bytes of reads) vi.mocked(readWholeFile).mockResolvedValueOnce(bytes);
    return readControlFile(dir);
  };

  test('is read again while it is torn, and the bytes that passed are kept', async () => {
    const passing = Buffer.from(control);
    expect((await readsAs(torn(control, 1), torn(control, 2), passing)).bytes).toBe(passing);
  });

  test('is given up on when it reads wrong twice in the same way', async () => {
    await expect(readsAs(torn(control, 1), torn(control, 1))).rejects.toMatchObject({ code: 'CONTROL_FILE_DAMAGED' });
  });

  test.each([1201, 1900])('of layout %i is refused under a good checksum', (layout) => {
    for (const crcAt of [288, 292]) {
      const bytes = Buffer.from(control);
      bytes.writeUInt32LE(layout, 8);
      bytes.writeUInt32LE(crc32c(bytes.subarray(0, crcAt)), crcAt);
      expect(() => parseControlFile(bytes)).toThrow(expect.objectContaining({ code: 'POSTGRES_UNSUPPORTED' }));
    }
  });
});

describe('a page that fails its checksum', () => {
  /** `reread` gives what the file holds at each later read. */
  async function check(reread: (count: number) => Buffer) {
    const data = torn(page, 0xff);
    let count = 0;
    const file = { read: async (target: Buffer) => reread(++count).copy(target) };
    const suspects = await checkPages(file, 0, data, { pageSize: 8192, firstBlock: 0 });
    return { blocks: suspects.map(({ block }) => block), data };
  }

  test('is replaced by a sound second read', async () => {
    expect(await check(() => page)).toEqual({ blocks: [], data: page });
  });

  test('is being written if it is gone or never holds still', async () => {
    expect((await check(() => Buffer.alloc(0))).blocks).toEqual([]);
    expect((await check((count) => torn(page, count))).blocks).toEqual([]);
  });

  test('is suspect once it holds still', async () => {
    expect((await check(() => torn(page, 0xff))).blocks).toEqual([0]);
    expect(await check(() => torn(page, 1))).toEqual({ blocks: [0], data: torn(page, 1) });
  });
});
