import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { constants } from 'node:fs';
import { readdir, readFile, stat, symlink, writeFile } from 'node:fs/promises';
import { constants as osConstants } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { encodePath } from '../../src/common/paths.js';
import { ALIGNMENT_BYTES, alignUp, allocateAligned } from '../../src/io/aligned-buffer.js';
import { openDirect } from '../../src/io/direct-file.js';
import { checked, NATIVE_MODES, nativeIo } from '../../src/io/native-io.js';
import { cachedBytes } from '../../src/io/page-cache.js';
import { readWholeFile, syncDirectory } from '../../src/io/whole-file.js';
import { tempDir } from '../support/temp.js';
import { coldFile, descriptorsOn, MIB, tmpfsDir } from './files.js';

const SIZES = [0, 3, 512, 4096, 8193, 5 * MIB + 1];
const { EINVAL, EIO, EDQUOT, EOPNOTSUPP } = osConstants.errno;

afterEach(() => vi.restoreAllMocks());

describe('aligned buffers', () => {
  test.each([false, true])('start on a page, or on a huge page when large (shared: %s)', (shared) => {
    for (const bytes of [1, 8193, 2 * MIB]) {
      const buffer = allocateAligned(bytes, { shared });
      expect(buffer.length).toBe(bytes);
      expect(buffer.buffer instanceof SharedArrayBuffer).toBe(shared);
      expect(nativeIo().bytesToBoundary(buffer, bytes < 2 * MIB ? ALIGNMENT_BYTES : 2 * MIB)).toBe(0);
    }
  });

  test.each([-1, 1.5, Number.NaN])('cannot be %s bytes long', (bytes) => {
    expect(() => allocateAligned(bytes)).toThrow(expect.objectContaining({ code: 'USAGE' }));
  });
});

describe('reading', () => {
  test.each(SIZES)('a file of %i bytes is read whole and stays cold', async (bytes) => {
    const { path, content } = await coldFile(bytes);
    const file = await openDirect(path, { io: 'direct' });
    const buffer = allocateAligned(alignUp(bytes + 1), { shared: true });
    expect(await file.read(buffer, 0)).toBe(bytes);
    expect(buffer.subarray(0, bytes).equals(content)).toBe(true);
    expect(await file.read(buffer, alignUp(bytes))).toBe(0);
    expect(file).toMatchObject({ mode: 'direct', size: bytes });
    await file.close();
    expect((await readWholeFile(path, { maxBytes: bytes })).equals(content)).toBe(true);
    expect(await cachedBytes(path)).toEqual({ bytes, cachedBytes: 0 });
  });

  test('buffered reads show up in the cache', async () => {
    const { path } = await coldFile(MIB);
    await readWholeFile(path, { maxBytes: MIB, io: 'buffered' });
    expect((await cachedBytes(path))?.cachedBytes).toBeGreaterThan(MIB / 2);
  });

  test('the descriptor is direct, leaves atime alone and is not inherited', async () => {
    const file = await openDirect((await coldFile(1)).path);
    const flags = /flags:\s+(\d+)/.exec(await readFile(`/proc/self/fdinfo/${file.fd}`, 'utf8'))?.[1];
    await file.close();
    const O_CLOEXEC = 0o2000000;
    const wanted = constants.O_DIRECT | constants.O_NOATIME | O_CLOEXEC;
    expect(Number.parseInt(flags ?? '', 8) & wanted).toBe(wanted);
  });

  test('positions beyond 4 GiB reach the right bytes', async () => {
    const file = await openDirect((await coldFile(0)).path, { access: 'update' });
    await file.write(Buffer.from('far'), 5 * 2 ** 30);
    const buffer = allocateAligned(ALIGNMENT_BYTES);
    expect(buffer.toString('utf8', 0, await file.read(buffer, 5 * 2 ** 30))).toBe('far');
    await file.close();
  });

  test('a misaligned read is refused and does not cause a fallback', async () => {
    const file = await openDirect((await coldFile(MIB)).path);
    const buffer = allocateAligned(2 * ALIGNMENT_BYTES);
    await expect(file.read(buffer, 1)).rejects.toMatchObject({ code: 'USAGE' });
    await expect(file.read(buffer, -ALIGNMENT_BYTES)).rejects.toMatchObject({ code: 'USAGE' });
    await expect(file.read(buffer.subarray(0, 100), 0)).rejects.toMatchObject({ code: 'USAGE' });
    await expect(file.read(buffer.subarray(1, ALIGNMENT_BYTES + 1), 0)).rejects.toMatchObject({ code: 'USAGE' });
    expect(file.mode).toBe('direct');
    await file.close();
  });

  test('close waits for reads in flight and refuses later ones', async () => {
    const { path } = await coldFile(4 * MIB);
    const file = await openDirect(path);
    const reads = Array.from({ length: 8 }, () => file.read(allocateAligned(4 * MIB), 0));
    await Promise.all([file.close(), file.close()]);
    expect(await Promise.all(reads)).toEqual(Array(8).fill(4 * MIB));
    await expect(file.read(allocateAligned(MIB), 0)).rejects.toMatchObject({ code: 'EBADF' });
    expect(await descriptorsOn(path)).toBe(0);
  });

  test('a whole file above the limit is refused, even when its size is not known beforehand', async () => {
    const { path } = await coldFile(101);
    await expect(readWholeFile(path, { maxBytes: 100 })).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
    await expect(readWholeFile('/proc/self/smaps', { maxBytes: 9000 })).rejects.toMatchObject({
      code: 'LIMIT_EXCEEDED',
    });
  });
});

describe('opening', () => {
  test('failures look like those of fs, and a FIFO does not block', async () => {
    const dir = await tempDir();
    const [missing, fifo] = [join(dir, 'missing'), join(dir, 'fifo')];
    execFileSync('mkfifo', [fifo]);
    await expect(openDirect(missing)).rejects.toMatchObject({
      code: 'ENOENT',
      errno: -2,
      syscall: 'open',
      path: missing,
    });
    await expect(openDirect(missing, { access: 'update' })).rejects.toMatchObject({ code: 'ENOENT' });
    await expect(openDirect(dir)).rejects.toMatchObject({ code: 'EISDIR' });
    await expect(openDirect(fifo)).rejects.toThrow('not a regular file');
    await expect(openDirect(`${fifo}\0x`)).rejects.toThrow('NUL');
    await expect(syncDirectory(fifo)).rejects.toMatchObject({ code: 'ENOTDIR' });
    expect(await descriptorsOn(fifo)).toBe(0);
  });

  test('a full quota keeps its name, which libuv does not know', () => {
    expect(() => checked(-EDQUOT, 'write', '/a')).toThrow(expect.objectContaining({ code: 'EDQUOT' }));
  });

  test('writers never replace a file by accident or follow a link', async () => {
    const { path, content } = await coldFile(10);
    await symlink(path, `${path}.link`);
    await expect(openDirect(path, { access: 'create' })).rejects.toMatchObject({ code: 'EEXIST' });
    await expect(openDirect(`${path}.link`, { access: 'write' })).rejects.toMatchObject({ code: 'ELOOP' });
    await expect(openDirect(`${path}.link`, { access: 'update' })).rejects.toMatchObject({ code: 'ELOOP' });
    await (await openDirect(path, { access: 'write' })).close();
    expect(await readFile(path)).toEqual(content);
  });

  test('a new file is private, and its name need not be UTF-8', async () => {
    const path = join(await tempDir(), 'caf\udce9');
    await (await openDirect(path, { access: 'create' })).close();
    expect((await stat(encodePath(path))).mode & 0o777).toBe(0o600);
  });
});

describe('writing', () => {
  test.each(SIZES)('%i bytes from any address make an exact, cold file', async (bytes) => {
    for (const offset of [0, 1]) {
      const path = join(await tempDir(), 'file');
      const data = allocateAligned(bytes + offset).subarray(offset);
      randomBytes(bytes).copy(data);
      const file = await openDirect(path, { access: 'create', io: 'direct' });
      await file.write(data, 0);
      await file.close();
      expect(await cachedBytes(path)).toEqual({ bytes, cachedBytes: 0 });
      expect((await readFile(path)).equals(data)).toBe(true);
    }
  });

  test('concurrent writes of odd lengths change no other byte', async () => {
    const dir = await tempDir();
    const slotBytes = 4 * ALIGNMENT_BYTES;
    const lengths = fc.array(fc.integer({ min: 1, max: slotBytes }), { minLength: 1, maxLength: 8 });
    const property = fc.asyncProperty(lengths, fc.nat(8 * slotBytes), async (sizes, oldBytes) => {
      const { path, content } = await coldFile(oldBytes, dir);
      const pieces = sizes.map((size) => randomBytes(size));
      const expected = Buffer.alloc(Math.max(oldBytes, ...sizes.map((size, i) => i * slotBytes + size)));
      content.copy(expected);
      for (const [i, piece] of pieces.entries()) piece.copy(expected, i * slotBytes);
      const file = await openDirect(path, { access: 'update', io: 'direct' });
      await Promise.all([...pieces.map((piece, i) => file.write(piece, i * slotBytes)), file.sync()]);
      await file.close();
      expect((await cachedBytes(path))?.cachedBytes).toBe(0);
      expect((await readFile(path)).equals(expected)).toBe(true);
    });
    await fc.assert(property, { seed: 1, numRuns: 40 });
  });

  test('allocate reserves blocks, and truncate sets an odd length that sync leaves uncached', async () => {
    const path = join(await tempDir(), 'file');
    const file = await openDirect(path, { access: 'create' });
    await file.allocate(0, 0);
    await file.allocate(0, MIB);
    expect((await stat(path)).blocks * 512).toBeGreaterThanOrEqual(MIB);
    await file.write(allocateAligned(MIB).fill(7), 0);
    await expect(file.truncate(Number.NaN)).rejects.toMatchObject({ code: 'EINVAL' });
    await file.truncate(5001);
    await file.sync();
    await file.close();
    expect(await cachedBytes(path)).toEqual({ bytes: 5001, cachedBytes: 0 });
  });
});

describe('falling back', () => {
  /** Makes reads in these modes fail as a file system would; the others reach the kernel. */
  function refuseReads(errors: { direct: number; uncached?: number }) {
    const { readFile: read } = nativeIo();
    const byMode = new Map([
      [NATIVE_MODES.direct as number, errors.direct],
      [NATIVE_MODES.uncached, errors.uncached],
    ]);
    return vi.spyOn(nativeIo(), 'readFile').mockImplementation((...args) => {
      const errno = byMode.get(args[3]);
      return errno ? Promise.resolve(-errno) : read(...args);
    });
  }

  test('tmpfs is not called direct', async () => {
    const dir = await tmpfsDir();
    const path = join(dir, 'file');
    await expect(openDirect(path, { access: 'create', io: 'direct' })).rejects.toMatchObject({
      code: 'DIRECT_IO_UNSUPPORTED',
    });
    expect(await readdir(dir)).toEqual([]);
    await writeFile(path, 'abc');
    const file = await openDirect(path);
    expect([await file.read(allocateAligned(ALIGNMENT_BYTES), 0), file.mode]).toEqual([3, 'buffered']);
    await file.close();
  });

  test('procfs, which refuses O_DIRECT and RWF_DONTCACHE, is read buffered', async () => {
    expect(await readWholeFile('/proc/version', { maxBytes: MIB })).toEqual(await readFile('/proc/version'));
  });

  test('a refused direct read tries RWF_DONTCACHE next', async () => {
    const { path, content } = await coldFile(8193);
    const reads = refuseReads({ direct: EINVAL });
    expect(await readWholeFile(path, { maxBytes: MIB })).toEqual(content);
    expect(reads.mock.calls.slice(0, 2).map((call) => call[3])).toEqual([NATIVE_MODES.direct, NATIVE_MODES.uncached]);
  });

  test('reads in flight all survive a fall to buffered', async () => {
    const { path, content } = await coldFile(4 * MIB);
    refuseReads({ direct: EINVAL, uncached: EOPNOTSUPP });
    const file = await openDirect(path);
    const buffer = allocateAligned(4 * MIB);
    await Promise.all([0, 1, 2, 3].map((i) => file.read(buffer.subarray(i * MIB, (i + 1) * MIB), i * MIB)));
    await file.close();
    expect([file.mode, buffer.equals(content)]).toEqual(['buffered', true]);
  });

  test('io: direct fails instead, and a disk error is never a reason to fall back', async () => {
    const { path } = await coldFile(3);
    refuseReads({ direct: EINVAL });
    await expect(readWholeFile(path, { maxBytes: 3, io: 'direct' })).rejects.toMatchObject({
      code: 'DIRECT_IO_UNSUPPORTED',
    });
    vi.restoreAllMocks();
    refuseReads({ direct: EIO });
    await expect(readWholeFile(path, { maxBytes: 3 })).rejects.toMatchObject({ code: 'EIO', syscall: 'read', path });
  });
});
