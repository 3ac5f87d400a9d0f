import { hostname } from 'node:os';
import { join } from 'node:path';
import { linkStatus } from '../../../common/live-files.js';
import { stampsMappedWrites } from '../../../linux/file-systems.js';
import type { ChangedBlocks, Unusable } from '../../../postgres/summaries/changed-blocks.js';
import { stillStands } from '../../../postgres/summaries/witness.js';
import { parseLsn } from '../../../postgres/wal/lsn.js';
import { PAGE_BYTES, SPAN_BYTES, spanBytes } from '../../../repository/format/layout.js';
import type { ChangeMethod, Summary } from '../../../repository/format/manifest.js';
import type { FileEntry } from '../../../repository/spans/file-list.js';
import type { ClusterStart, Source, SourceFile } from '../source/source.js';
import type { Range } from '../worker/read-span.js';
import { isAncestor, type Parent } from './parent.js';

const NS_PER_MS = 1_000_000n;
const NS_PER_SECOND = 1_000_000_000n;
/** A write stamps the file before it copies its bytes, and two writes in one tick of the clock get the same stamp. */
const MARGIN_NS = NS_PER_SECOND;
/** Some file systems count in steps of two seconds. */
const COARSE_MARGIN_NS = 3n * NS_PER_SECOND;

/** How an incremental found what had changed, and why in that way. */
export interface Changes {
  readonly method: ChangeMethod;
  readonly reason: string;
}

export interface ChangeFinder extends Changes {
  /** Where span number `span` of `file` may differ from the parent's copy, `before`. Null for anywhere. */
  rangesOf(file: SourceFile, before: FileEntry, span: number): Range[] | null;
}

interface ChangeContext {
  readonly source: Source;
  readonly start: ClusterStart | null;
  readonly parent: Parent;
  readonly wanted: ChangeMethod | 'auto';
  readonly warn: (warning: string) => void;
}

/** The method that was asked for, or else the cheapest that is safe. */
export async function chooseChanges(context: ChangeContext): Promise<ChangeFinder> {
  const finder = await cheapestFrom(context);
  const { wanted, warn } = context;
  if (wanted !== 'auto' && wanted !== finder.method) {
    warn(`--changes ${wanted} is not safe this time, so ${finder.method} was used: ${finder.reason}`);
  }
  return finder;
}

async function cheapestFrom(context: ChangeContext): Promise<ChangeFinder> {
  const { parent, wanted } = context;
  const content = (reason: string): ChangeFinder => ({ method: 'content', reason, rangesOf: () => null });
  if (wanted === 'content') return content('it was asked for');
  const parentDoubt = await doubtAboutParent(context);
  if (parentDoubt) return content(parentDoubt);

  const doubts: string[] = [];
  if (wanted !== 'metadata') {
    const blocks = await changedBlocks(context);
    if (!('unusable' in blocks)) {
      const reason = 'WAL summaries cover the time since the previous backup';
      return { method: 'wal', reason, rangesOf: (file, before, span) => summarized(blocks, file, before, span) };
    }
    doubts.push(blocks.unusable);
  }
  const doubt = await doubtAboutTimestamps(context);
  if (doubt) return content([...doubts, `timestamps cannot be trusted, as ${doubt}`].join('; '));
  const { summary } = parent.manifest;
  return {
    method: 'metadata',
    reason: doubts[0] ?? 'it was asked for',
    rangesOf: (file, before) => (isUntouched(file, before, summary) ? [] : null),
  };
}

// Both short cuts take it that the parent read these very files. A clone has the same identifier, timeline and LSNs.
async function doubtAboutParent({ source, start, parent }: ChangeContext): Promise<string | null> {
  const { summary } = parent.manifest;
  if (summary.host !== hostname() || summary.dir !== source.dir) {
    return `the previous backup was taken of ${summary.dir} on ${summary.host}`;
  }
  if (!start) return null;
  if (!isAncestor(summary, start)) return "no earlier backup lies in this timeline's past";
  if (summary.postgres?.checksums !== start.checksums) return 'data checksums were switched on or off';
  const before = await parent.walk()('PG_VERSION');
  const now = linkStatus(join(source.dir, 'PG_VERSION'));
  const isSame = now && before?.inode === String(now.ino) && before.ctimeNs === String(now.ctimeNs);
  return isSame ? null : 'the directory may have been restored or copied since the previous backup';
}

async function changedBlocks({ source, start, parent }: ChangeContext): Promise<ChangedBlocks | Unusable> {
  const before = parent.manifest.summary.postgres;
  if (!start?.changedSince || !before) return { unusable: 'only a running server has WAL summaries' };
  if (before.role === 'stopped') return { unusable: 'the previous backup was of a stopped cluster' };
  if (parseLsn(before.stopLsn) > start.lsn) {
    return { unusable: "the previous backup ended after this one's checkpoint, so WAL summaries do not apply" };
  }
  const blocks = await start.changedSince({ timeline: before.timeline, lsn: parseLsn(before.startLsn) });
  if ('unusable' in blocks) return blocks;
  const { witness } = parent.manifest.contents;
  const end = { timeline: before.timeline, lsn: parseLsn(before.stopLsn) };
  // A machine that went back with its memory has not restarted, but it has written other WAL since.
  const mark = witness?.mark && (await start.markAt?.(end));
  if (stillStands(source.dir, witness, end.lsn) && (!mark || mark.hash === witness?.mark?.hash)) return blocks;
  return { unusable: 'nothing shows that the server has gone on from the previous backup, and was not rolled back' };
}

function summarized(blocks: ChangedBlocks, file: SourceFile, before: FileEntry, span: number): Range[] | null {
  if (before.size % PAGE_BYTES !== 0 || file.size % PAGE_BYTES !== 0) return null;
  // Its own volume may have been rolled back.
  if (file.mtimeNs < BigInt(before.mtimeNs)) return null;
  const [start, bytes] = [span * SPAN_BYTES, spanBytes(file.size, span)];
  const ranges = blocks.rangesOf(file.path, start, bytes)?.map(([offset, length]): Range => [offset - start, length]);
  // A relation grows by zero pages without any WAL.
  const bytesBefore = spanBytes(before.size, span);
  if (bytes > bytesBefore) ranges?.push([bytesBefore, bytes - bytesBefore]);
  return ranges ?? null;
}

/** Whether `file` has the same size, times and inode as `before`. */
export function looksTheSame(file: SourceFile, before: FileEntry): boolean {
  return (
    file.size === before.size &&
    String(file.mtimeNs) === before.mtimeNs &&
    String(file.ctimeNs) === before.ctimeNs &&
    String(file.inode) === before.inode
  );
}

/** Whether `file` also was last written clearly before `parent` began, which proves it unchanged since. */
function isUntouched(file: SourceFile, before: FileEntry, parent: Summary): boolean {
  const marginNs = file.ctimeNs % NS_PER_SECOND === 0n ? COARSE_MARGIN_NS : MARGIN_NS;
  const settledNs = BigInt(Date.parse(parent.startedAt)) * NS_PER_MS - marginNs;
  return looksTheSame(file, before) && file.mtimeNs < settledNs && file.ctimeNs < settledNs;
}

/** A reason to trust none of the source's timestamps, or null. Walks the whole source. */
async function doubtAboutTimestamps({ source, start, parent }: ChangeContext): Promise<string | null> {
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
