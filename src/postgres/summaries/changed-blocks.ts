import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { toBackupError } from '../../common/errors.js';
import { exists } from '../../common/optional-file.js';
import { readWholeFile } from '../../io/whole-file.js';
import type { Session } from '../client/session.js';
import type { DataDirectory } from '../data-directory.js';
import { factsOf, firstVersionThat } from '../versions.js';
import { formatLsn } from '../wal/lsn.js';
import { segmentName } from '../wal/segment.js';
import { readAncestors } from '../wal/timeline-history.js';
import { chainSummaries, type TimelineRange, timelineRanges, type WalPosition } from './chain.js';
import { type ChangedBlocks, ChangedBlockTable } from './changed-block-table.js';
import { parseSummary, SUMMARIES_PATH, type SummaryName, summariesIn } from './file.js';

export type { ChangedBlocks };

/** At a bit a page, enough for changes all over 8 TiB, or in 300,000 relations. */
const TABLE_MAX_BYTES = 128 * 2 ** 20;
const FILE_MAX_BYTES = 64 * 2 ** 20;
/** Under a memory cap the two shrink together, but no further than what the process has memory for in any case. */
const LEAST_SHARE_OF_MAX = 1 / 16;
const DEFAULT_WAIT_MS = 120_000;
/** Longer than the summarizer's longest nap, in case it cannot be woken. */
const STALL_MS = 35_000;
const FIRST_POLL_MS = 2;
const POLL_MAX_MS = 250;
/** A primary's summarizer was woken by the checkpoint, and is usually done by now. */
const WAKE_AFTER_MS = 20;

export interface ChangedBlocksInput {
  /** The backup's own connection, after the backup has started. */
  readonly session: Session;
  readonly cluster: DataDirectory;
  /** Where the earlier backup started. */
  readonly from: WalPosition;
  /** Where this backup started. */
  readonly to: WalPosition;
  /** How long the summarizer is worth waiting for, while it makes progress. Two minutes by default. */
  readonly waitMs?: number | undefined;
  /** The memory for the table and one summary together. */
  readonly spareBytes?: number | undefined;
  /** Told of each summary that was read, and resolves when it is time for the next. */
  readonly admit?: ((bytes: number) => Promise<void>) | undefined;
  readonly signal: AbortSignal;
}

export interface Unusable {
  readonly unusable: string;
}

/** What WAL changed between the starts of two backups. Rejects only on an abort or a lost connection. */
export async function readChangedBlocks(input: ChangedBlocksInput): Promise<ChangedBlocks | Unusable> {
  const { session, cluster, from, to, signal } = input;
  if (!factsOf(cluster.version).hasWalSummaries)
    return { unusable: `WAL summaries need PostgreSQL ${firstVersionThat('hasWalSummaries')} or later` };
  // The only statement. It takes no snapshot, so no recovery conflict can cancel it and so release the backup's slot.
  const setting = await session.queryRow<{ summarize_wal: string }>('SHOW summarize_wal');
  if (setting.summarize_wal !== 'on') return { unusable: 'summarize_wal is off' };
  try {
    const ancestors = from.timeline < to.timeline ? await readAncestors(cluster.dir, to.timeline) : [];
    const ranges = timelineRanges(from, to, ancestors);
    if (!ranges) return { unusable: `the earlier backup's start, ${describe(from)}, is not in this server's past` };
    const files = await awaitSummaries(input, ranges);
    return 'unusable' in files ? files : await mergeSummaries(input, files);
  } catch (error) {
    const failure = toBackupError(error, signal);
    if (signal.aborted) throw failure;
    return { unusable: failure.message };
  }
}

async function awaitSummaries(
  { cluster, signal, waitMs = DEFAULT_WAIT_MS }: ChangedBlocksInput,
  ranges: readonly TimelineRange[],
): Promise<readonly SummaryName[] | Unusable> {
  const startedAt = performance.now();
  let progress = { newest: '', at: startedAt };
  let suspectedGap: string | null = null;
  let isWoken = false;
  for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(pollMs * 1.5, POLL_MAX_MS)) {
    const summaries = summariesIn(cluster.dir);
    const chain = chainSummaries(ranges, summaries);
    if ('files' in chain) return chain.files;

    const place = describe(chain.missing);
    const { timeline, lsn } = chain.missing;
    const segment = segmentName({ timeline, startLsn: lsn }, cluster.control.walSegmentSize);
    // The server keeps WAL until it is summarized. A summary may have appeared while we looked, hence the second look.
    if (chain.isPassed || !(await exists(join(cluster.dir, 'pg_wal', segment)))) {
      if (suspectedGap === place) {
        return { unusable: `no WAL summary begins at ${place}: it has expired, or WAL was not summarized then` };
      }
      suspectedGap = place;
      continue;
    }

    const now = performance.now();
    const newest = summaries.at(-1)?.name ?? '';
    if (newest !== progress.newest) progress = { newest, at: now };
    const leftMs = Math.min(startedAt + waitMs, progress.at + STALL_MS) - now;
    if (leftMs <= 0) {
      const seconds = ((now - startedAt) / 1000).toFixed(1);
      const lag = `after ${seconds} s it had not summarized from ${place} on`;
      return { unusable: `the WAL summarizer is behind or stuck (see the server's log): ${lag}` };
    }
    if (!isWoken && now - startedAt >= WAKE_AFTER_MS) {
      wakeSummarizer(cluster.dir);
      isWoken = true;
    }
    await sleep(Math.min(pollMs, leftMs), undefined, { signal });
  }
}

async function mergeSummaries(
  { cluster, signal, admit, spareBytes = Number.POSITIVE_INFINITY }: ChangedBlocksInput,
  files: readonly SummaryName[],
): Promise<ChangedBlocks | Unusable> {
  const share = Math.min(1, Math.max(LEAST_SHARE_OF_MAX, spareBytes / (TABLE_MAX_BYTES + FILE_MAX_BYTES)));
  const [tableBytes, fileBytes] = [Math.floor(TABLE_MAX_BYTES * share), Math.floor(FILE_MAX_BYTES * share)];
  const table = new ChangedBlockTable(cluster.control, tableBytes);
  for (const { name } of files) {
    signal.throwIfAborted();
    const path = join(cluster.dir, SUMMARIES_PATH, name);
    const bytes = await readWholeFile(path, { maxBytes: fileBytes, io: cluster.io });
    await admit?.(bytes.length);
    const fault = parseSummary(bytes, (fork) => table.add(fork));
    if (fault) return { unusable: `the WAL summary ${path} is damaged: ${fault}` };
    if (table.isOverfull)
      return { unusable: `the changed blocks do not fit in ${Math.floor(tableBytes / 2 ** 20)} MiB` };
  }
  return table;
}

function describe({ timeline, lsn }: WalPosition): string {
  return `${formatLsn(lsn)} on timeline ${timeline}`;
}

const TITLE = /^postgres: (.*: )?walsummarizer\b/;

/**
 * Ends the nap of the WAL summarizer that works in `dir`, if this process can see it and may signal it.
 *
 * A primary's checkpoint does that, but on a standby nothing does, and the nap lasts up to 30 seconds. No SQL wakes it
 * without side effects. SIGUSR1 is how PostgreSQL's processes call each other; with no message waiting, it only wakes.
 */
function wakeSummarizer(dir: string): void {
  for (const pid of attempt(() => readdirSync('/proc')) ?? []) {
    // Not the pid that the server reports: in another pid namespace, that is some other process, which would die.
    if (!/^\d+$/.test(pid) || attempt(() => readlinkSync(`/proc/${pid}/cwd`)) !== dir) continue;
    if (!TITLE.test(attempt(() => readFileSync(`/proc/${pid}/cmdline`, 'latin1')) ?? '')) continue;
    attempt(() => process.kill(Number(pid), 'SIGUSR1'));
  }
}

/** Processes end, and most belong to other users. */
function attempt<T>(call: () => T): T | null {
  try {
    return call();
  } catch {
    return null;
  }
}
