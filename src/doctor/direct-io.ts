import { opendir } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../errors.js';
import { ALIGNMENT_BYTES, allocateAligned } from '../io/aligned-buffer.js';
import { type IoChoice, type IoMode, openDirect } from '../io/direct-file.js';
import { readKernelFile } from '../io/kernel-file.js';
import { linkStatus } from '../io/live-files.js';
import { cachedBytes } from '../io/page-cache.js';
import { encodePath } from '../io/path-bytes.js';
import { shellWord } from '../io/shell-word.js';
import { type Extent, unlessGone } from '../maintain/read-bench-sample.js';
import { type Finding, ok, skipped, warning } from './finding.js';

const SAMPLE_BYTES = 256 * 1024;
const ENTRIES_MAX = 5000;
const FILES_MAX = 200;
/** The server may load the very pages that are being watched, so one sample that was cached proves nothing. */
const TRIES_MAX = 3;
const CACHED_FIX =
  'keep the data on ext4 or XFS, without data=journal; until then, bound what a backup caches with --confine and --max-memory';

/** Reads a little that is not in the page cache, and looks whether it is there afterwards. Evicts and writes nothing. */
export async function checkDirectIo(dir: string, io: IoChoice | undefined, signal: AbortSignal): Promise<Finding> {
  if (io === 'buffered') {
    return warning(
      'direct-io',
      `--io buffered reads ${dir} through the page cache`,
      'leave out --io, or pass --io auto',
    );
  }
  const samples = await findSamples(dir, signal);
  const [largest] = samples;
  if (!largest) return skipped('direct-io', `${dir} has no file to try a read on`, 'run this again once it holds data');

  let tries = 0;
  for (const sample of samples) {
    signal.throwIfAborted();
    if ((await unlessGone(cachedBytes(sample.path, sample)))?.cachedBytes !== 0) continue;
    const mode = await unlessGone(read(sample, io));
    const after = await unlessGone(cachedBytes(sample.path, sample));
    if (!mode || !after) continue;
    if (mode === 'buffered') return unsupported(dir);
    if (after.cachedBytes === 0) {
      return ok('direct-io', `${mode} reads of ${dir} bypass the page cache: ${sample.bytes} bytes read, none cached`);
    }
    if (++tries === TRIES_MAX) break;
  }
  if (tries > 0) return warning('direct-io', `reads of ${dir} fill the page cache, though asked not to`, CACHED_FIX);
  return readCached(dir, largest, io);
}

/** With nothing cold to read, what is left to see is whether a read goes to the device in spite of the cache. */
async function readCached(dir: string, sample: Extent, io: IoChoice | undefined): Promise<Finding> {
  const fromDevice = (): number => Number(/^read_bytes: (\d+)/m.exec(readKernelFile('/proc/self/io'))?.[1]);
  const before = fromDevice();
  const mode = await unlessGone(read(sample, io));
  if (mode === 'buffered') return unsupported(dir);
  if (mode === 'direct' && fromDevice() - before >= sample.bytes) {
    return ok('direct-io', `direct reads of ${dir} bypass the page cache: ${sample.bytes} bytes came from the device`);
  }
  return skipped(
    'direct-io',
    `cannot tell whether reads of ${dir} bypass the page cache: the sample is cached already, or the kernel will not say`,
    `run this as the owner of the files, or compare both ways with: direct-backup bench ${shellWord(dir)}`,
  );
}

function unsupported(dir: string): Finding {
  return warning('direct-io', `the file system of ${dir} has no direct I/O, so reads use the page cache`, CACHED_FIX);
}

async function read({ path, position, bytes }: Extent, io: IoChoice | undefined): Promise<IoMode> {
  const file = await openDirect(path, { io, live: true });
  await file.read(allocateAligned(bytes), position).finally(() => file.close());
  return file.mode;
}

/** The middle of the largest files among the first that a walk meets: a cluster can have millions. */
async function findSamples(dir: string, signal: AbortSignal): Promise<Extent[]> {
  const device = linkStatus(dir)?.dev;
  const files: { path: string; size: number }[] = [];
  const directories = [dir];
  let seen = 0;
  for (const directory of directories) {
    signal.throwIfAborted();
    const entries = await opendir(encodePath(directory)).catch((error: unknown) => {
      if (hasCode(error, 'ENOENT', 'EACCES')) return [];
      throw error;
    });
    for await (const { name } of entries) {
      if (++seen > ENTRIES_MAX) break;
      const path = join(directory, name);
      const stats = linkStatus(path);
      if (!stats || stats.dev !== device) continue;
      if (stats.isDirectory()) directories.push(path);
      if (stats.isFile() && stats.size >= ALIGNMENT_BYTES) files.push({ path, size: Number(stats.size) });
    }
    if (seen > ENTRIES_MAX) break;
  }
  const alignDown = (bytes: number): number => bytes - (bytes % ALIGNMENT_BYTES);
  return files
    .sort((a, b) => b.size - a.size)
    .slice(0, FILES_MAX)
    .map(({ path, size }) => {
      const bytes = Math.min(SAMPLE_BYTES, alignDown(size));
      return { path, position: alignDown((size - bytes) / 2), bytes };
    });
}
