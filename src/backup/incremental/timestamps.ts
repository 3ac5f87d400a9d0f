// When a file's status proves that it has not changed since the parent read it.
import { stampsMappedWrites } from '../../io/file-systems.js';
import type { FileEntry } from '../../repository/file-list.js';
import type { Summary } from '../../repository/manifest.js';
import type { ClusterStart, Source, SourceFile } from '../source.js';
import type { Parent } from './parent.js';

const NS_PER_MS = 1_000_000n;
const NS_PER_SECOND = 1_000_000_000n;
/** A write stamps the file before it copies its bytes, and two writes in one tick of the clock get the same stamp. */
const MARGIN_NS = NS_PER_SECOND;
/** Some file systems count in steps of two seconds. */
const COARSE_MARGIN_NS = 3n * NS_PER_SECOND;

/** Whether `file` has the same size, times and inode as `before`. */
export function looksTheSame(file: SourceFile, before: FileEntry): boolean {
  return (
    file.size === before.size &&
    String(file.mtimeNs) === before.mtimeNs &&
    String(file.ctimeNs) === before.ctimeNs &&
    String(file.inode) === before.inode
  );
}

/** Whether `file` also was last written clearly before `parent` began. */
export function isUntouched(file: SourceFile, before: FileEntry, parent: Summary): boolean {
  const marginNs = file.ctimeNs % NS_PER_SECOND === 0n ? COARSE_MARGIN_NS : MARGIN_NS;
  const settledNs = BigInt(Date.parse(parent.startedAt)) * NS_PER_MS - marginNs;
  return looksTheSame(file, before) && file.mtimeNs < settledNs && file.ctimeNs < settledNs;
}

/** A reason to trust none of the source's timestamps, or null. Walks the whole source. */
export async function doubtAboutTimestamps(
  source: Source,
  start: ClusterStart | null,
  parent: Parent,
): Promise<string | null> {
  const { postgres, startedAt, changes } = parent.manifest.summary;
  // It left to replay the pages that changed after its start LSN, and a standby may have written those long before.
  if (changes === 'wal') return 'the previous backup went by WAL summaries';
  if (Date.parse(startedAt) > Date.now()) return 'the clock has been set back';
  if (postgres && start) {
    if (postgres.timeline !== start.timeline) return 'the timeline has changed';
    if (postgres.role !== start.role) return `the previous backup was of a ${postgres.role} cluster`;
  }
  const find = parent.walk();
  const soundDevices = new Set<bigint>();
  for await (const file of source.preview()) {
    if (file.type !== 'file') continue;
    if (!start && !soundDevices.has(file.device)) {
      const isSound = stampsMappedWrites(file.location);
      if (isSound === false)
        return `${file.path} is on a file system where a write through mmap may leave them as they were`;
      if (isSound) soundDevices.add(file.device);
    }
    const doubt = doubtAbout(file, await find(file.path));
    if (doubt) return `${file.path} ${doubt}`;
  }
  return null;
}

function doubtAbout(file: SourceFile, before: FileEntry | undefined): string | null {
  const soonNs = BigInt(Date.now()) * NS_PER_MS + MARGIN_NS;
  if (file.mtimeNs > soonNs || file.ctimeNs > soonNs) return 'is dated in the future';
  if (before?.inode !== String(file.inode)) return null;
  if (file.mtimeNs < BigInt(before.mtimeNs) || file.ctimeNs < BigInt(before.ctimeNs ?? 0))
    return 'has an earlier time than before';
  return file.size !== before.size && String(file.mtimeNs) === before.mtimeNs ? 'changed size but not its time' : null;
}
