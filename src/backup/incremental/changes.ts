import { hostname } from 'node:os';
import { join } from 'node:path';
import { linkStatus } from '../../io/live-files.js';
import type { Range } from '../../pipeline/span-reads.js';
import type { ChangedBlocks, Unusable } from '../../postgres/changed-blocks.js';
import { parseLsn } from '../../postgres/lsn.js';
import { stillStands } from '../../postgres/witness.js';
import type { FileEntry } from '../../repository/file-list.js';
import { PAGE_BYTES, SPAN_BYTES, spanBytes } from '../../repository/layout.js';
import type { ChangeMethod } from '../../repository/manifest.js';
import type { ClusterStart, Source, SourceFile } from '../source.js';
import { isAncestor, type Parent } from './parent.js';
import { doubtAboutTimestamps, isUntouched } from './timestamps.js';

/** How an incremental found what had changed, and why in that way. */
export interface Changes {
  readonly method: ChangeMethod;
  readonly reason: string;
}

export interface ChangeFinder extends Changes {
  /** Where span number `span` of `file` may differ from the parent's copy, `before`. Null for anywhere. */
  rangesOf(file: SourceFile, before: FileEntry, span: number): Range[] | null;
}

interface Situation {
  readonly source: Source;
  readonly start: ClusterStart | null;
  readonly parent: Parent;
  readonly wanted: ChangeMethod | 'auto';
  readonly warn: (warning: string) => void;
}

/** The method that was asked for, or else the cheapest that is safe. */
export async function chooseChanges(situation: Situation): Promise<ChangeFinder> {
  const finder = await cheapestFrom(situation);
  const { wanted, warn } = situation;
  if (wanted !== 'auto' && wanted !== finder.method) {
    warn(`--changes ${wanted} is not safe this time, so ${finder.method} was used: ${finder.reason}`);
  }
  return finder;
}

async function cheapestFrom(situation: Situation): Promise<ChangeFinder> {
  const { source, start, parent, wanted } = situation;
  const content = (reason: string): ChangeFinder => ({ method: 'content', reason, rangesOf: () => null });
  if (wanted === 'content') return content('it was asked for');
  const stranger = await doubtAboutParent(situation);
  if (stranger) return content(stranger);

  const doubts: string[] = [];
  if (wanted !== 'metadata') {
    const blocks = await changedBlocks(situation);
    if (!('unusable' in blocks)) {
      const reason = 'WAL summaries cover the time since the previous backup';
      return { method: 'wal', reason, rangesOf: (file, before, span) => summarized(blocks, file, before, span) };
    }
    doubts.push(blocks.unusable);
  }
  const doubt = await doubtAboutTimestamps(source, start, parent);
  if (doubt) return content([...doubts, `timestamps cannot be trusted, as ${doubt}`].join('; '));
  const { summary } = parent.manifest;
  return {
    method: 'metadata',
    reason: doubts[0] ?? 'it was asked for',
    rangesOf: (file, before) => (isUntouched(file, before, summary) ? [] : null),
  };
}

// Both short cuts take it that the parent read these very files. A clone has the same identifier, timeline and LSNs.
async function doubtAboutParent({ source, start, parent }: Situation): Promise<string | null> {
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

async function changedBlocks({ source, start, parent }: Situation): Promise<ChangedBlocks | Unusable> {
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
