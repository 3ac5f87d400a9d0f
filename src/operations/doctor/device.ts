import { opendir } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../common/errors.js';
import { linkStatus } from '../../common/live-files.js';
import { encodePath } from '../../common/paths.js';
import { shellWord } from '../../common/text.js';
import { ALIGNMENT_BYTES, allocateAligned } from '../../io/aligned-buffer.js';
import { type IoChoice, type IoMode, openDirect } from '../../io/direct-file.js';
import { cachedBytes } from '../../io/page-cache.js';
import { drivesOf } from '../../linux/block-device.js';
import { readKernelFile } from '../../linux/kernel-file.js';
import type { JobTuning } from '../../workers/memory-plan.js';
import { type FileRange, unlessGone } from '../bench/sample.js';
import { planSource } from '../push/plan.js';
import { type Finding, ok, skipped, warning } from './finding.js';
import type { Place } from './subject.js';

const SAMPLE_BYTES = 256 * 1024;
const ENTRIES_MAX = 5000;
const FILES_MAX = 200;
/** The server may load the very pages that are being watched, so one sample that was cached proves nothing. */
const TRIES_MAX = 3;
const CACHED_FIX =
  'keep the data on ext4 or XFS, without data=journal; until then, bound what a backup caches with --confine and --max-memory';
const KIB = 1024;

/** What a directory lies on, and how a push would read it. */
export async function checkDevice({ path, device }: Place, tuning: JobTuning, repositories: number): Promise<Finding> {
  const source = { dir: path, roots: [], systemId: null };
  const { stripe, readSize, readers } = await planSource(source, tuning, repositories);
  const names = device?.members.length ? drivesOf(device).map(({ name }) => name) : [];
  const drives = names.length > 0 ? ` over ${names.join(', ')}` : '';
  const layout = stripe
    ? `a ${stripe.layout ?? 'striped'} stripe of ${stripe.dataDrives} x ${asOption(stripe.chunkSize)}`
    : 'no RAID stripe';
  const plan = `${readers} reader${readers === 1 ? '' : 's'}, ${asOption(readSize)} at a time`;
  const message = `${path} is on ${device ? `${device.name}${drives}` : 'no block device'}, with ${layout}; read plan: ${plan}`;
  if (!stripe || tuning.readSize === undefined || readSize >= stripe.chunkSize * stripe.dataDrives) {
    return ok('device', message);
  }
  return warning(
    'device',
    `${message}, which is less than one stripe and leaves drives idle`,
    `leave out --read-size, or pass --read-size ${asOption(stripe.chunkSize * stripe.dataDrives)}`,
  );
}

function asOption(bytes: number): string {
  return bytes % KIB ** 2 === 0 ? `${bytes / KIB ** 2}MiB` : `${bytes / KIB}KiB`;
}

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
async function readCached(dir: string, sample: FileRange, io: IoChoice | undefined): Promise<Finding> {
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

async function read({ path, position, bytes }: FileRange, io: IoChoice | undefined): Promise<IoMode> {
  const file = await openDirect(path, { io, live: true });
  await file.read(allocateAligned(bytes), position).finally(() => file.close());
  return file.mode;
}

/** The middle of the largest files among the first that a walk meets: a cluster can have millions. */
async function findSamples(dir: string, signal: AbortSignal): Promise<FileRange[]> {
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
