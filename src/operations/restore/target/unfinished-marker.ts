import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as v from 'valibot';
import { BackupError } from '../../../common/errors.js';
import { linkStatus } from '../../../common/live-files.js';
import { readIfPresent } from '../../../common/optional-file.js';
import type { Job } from '../../../job/job.js';
import { isProcessGone, isProcessVisible } from '../../../linux/process-mark.js';
import { AUTO_FILE } from '../../../postgres/config/seal.js';
import { formatSetting } from '../../../postgres/config/syntax.js';

/**
 * Lies in the directory, each tablespace and a `walDir` from the first change until the restore is complete. Each
 * restore that wants the directory appends a line of JSON to it, and another if it gives up.
 */
export const UNFINISHED_MARKER = 'direct-backup.unfinished';

/**
 * While a restore replays WAL, the directory has its pg_control, and yet no other server may start from it. Every server
 * reads postgresql.auto.conf, wherever its other files are, so until the very end that names a library which none can load.
 */
export const REPLAY_LOCK = formatSetting(
  'shared_preload_libraries',
  '"this restore has not finished; run direct-backup restore again with --delta"',
);

/** How often a restore touches its markers, which is all that another host or container can see of it. */
export const HEARTBEAT_MS = 5000;
const SILENCE_MS_MAX = 60_000;
/** The markers of one restore are not touched at the very same moment. */
const SPREAD_MS = 1000;
const POLL_MS = 200;

const Holder = v.object({
  host: v.string(),
  pid: v.pipe(v.number(), v.integer(), v.minValue(1)),
  /** From `ownProcessMark`. Empty when unknown. */
  mark: v.optional(v.string(), ''),
});

const LockEntry = v.object({
  id: v.string(),
  holder: Holder,
  backup: v.string(),
  /** A cluster's system identifier; null for a plain directory. */
  systemId: v.nullable(v.string()),
  /** The real path of the directory that is being restored, also in the marker of a tablespace. */
  dir: v.string(),
  tablespaces: v.pipe(v.array(v.object({ oid: v.number(), location: v.string() })), v.readonly()),
  walDir: v.optional(v.nullable(v.string()), null),
  hasEnded: v.boolean(),
});
export type LockEntry = v.InferOutput<typeof LockEntry>;

export interface Marker {
  /** Oldest first. */
  readonly entries: readonly LockEntry[];
  readonly touchedAtMs: number;
}

/** Null when `directory` has none. */
export async function readMarker(directory: string): Promise<Marker | null> {
  const path = join(directory, UNFINISHED_MARKER);
  const stats = linkStatus(path);
  if (!stats?.isFile()) return null;
  const lines = ((await readIfPresent(path)) ?? '').split('\n');
  const byId = new Map(lines.flatMap(parseEntry).map((entry) => [entry.id, entry]));
  return { entries: [...byId.values()], touchedAtMs: Number(stats.mtimeMs) };
}

/** Fails if a restore that has locked `directory` is still at work. */
export function refuseRunning(directory: string, marker: Marker | null): void {
  for (const { holder, hasEnded } of marker?.entries ?? []) {
    if (hasEnded) continue;
    const isVisible = isProcessVisible(holder.mark);
    if (isVisible ? isProcessGone(holder.mark) : Date.now() - (marker?.touchedAtMs ?? 0) > SILENCE_MS_MAX) continue;
    const why = `another restore is running there (process ${holder.pid} on ${holder.host})`;
    const hint = isVisible
      ? 'wait for it to finish, or stop it first'
      : `wait for it to finish; if it has died, try again in ${SILENCE_MS_MAX / 1000} seconds`;
    throw new BackupError('TARGET_IN_USE', `cannot restore into ${directory}: ${why}`, { hint });
  }
}

/**
 * Waits until the marker shows whether a restore in another container or on another host is alive: it is touched, or
 * has been silent for long enough. `refuseRunning` then gives the verdict.
 */
export async function awaitSignOfLife(job: Job, directory: string, waitMs: number): Promise<void> {
  const look = (): Promise<Marker | null> => readMarker(directory).catch(() => null);
  const marker = await look();
  const unseen = marker?.entries.findLast(({ holder, hasEnded }) => !hasEnded && !isProcessVisible(holder.mark));
  if (!marker || !unseen) return;
  // Another host's clock may be ahead.
  const leftMs = Math.min(waitMs, SILENCE_MS_MAX + SPREAD_MS - Math.max(0, Date.now() - marker.touchedAtMs));
  if (leftMs <= 0) return;
  job.warn(
    `waiting up to ${Math.ceil(leftMs / 1000)}s to see whether the restore that began in ${directory} on ${unseen.holder.host} has died`,
  );
  const untilMs = performance.now() + leftMs;
  while (performance.now() < untilMs && (await look())?.touchedAtMs === marker.touchedAtMs)
    await sleep(POLL_MS, undefined, { signal: job.signal });
}

export async function isLockedForReplay(dir: string): Promise<boolean> {
  return (await readIfPresent(join(dir, AUTO_FILE))) === REPLAY_LOCK;
}

// The line for people, and one that a crash has cut short, are no entries.
function parseEntry(line: string): LockEntry[] {
  try {
    return [v.parse(LockEntry, JSON.parse(line))];
  } catch {
    return [];
  }
}
