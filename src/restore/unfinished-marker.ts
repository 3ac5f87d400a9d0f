import { hostname } from 'node:os';
import { join } from 'node:path';
import * as v from 'valibot';
import { BackupError } from '../errors.js';
import { linkStatus } from '../io/live-files.js';
import { readIfPresent } from '../io/optional-file.js';
import { isProcessGone, isProcessVisible, ownProcessMark } from '../io/process-mark.js';

/**
 * Lies in the directory and in each tablespace from the first change until the restore is complete. Each restore that
 * wants the directory appends a line of JSON to it, and another if it gives up.
 */
export const UNFINISHED_MARKER = 'direct-backup.unfinished';

/** How often a restore touches its markers, which is all that another host or container can see of it. */
export const HEARTBEAT_MS = 5000;
const SILENCE_MS_MAX = 60_000;

const Holder = v.object({
  host: v.string(),
  pid: v.pipe(v.number(), v.integer(), v.minValue(1)),
  /** From `ownProcessMark`. Empty when unknown. */
  mark: v.optional(v.string(), ''),
});
type Holder = v.InferOutput<typeof Holder>;

const Claim = v.object({
  id: v.string(),
  holder: Holder,
  backup: v.string(),
  /** A cluster's system identifier; null for a plain directory. */
  systemId: v.nullable(v.string()),
  /** The real path of the directory that is being restored, also in the marker of a tablespace. */
  dir: v.string(),
  tablespaces: v.pipe(v.array(v.object({ oid: v.number(), location: v.string() })), v.readonly()),
  hasEnded: v.boolean(),
});
export type Claim = v.InferOutput<typeof Claim>;

export interface Marker {
  /** Oldest first. */
  readonly claims: readonly Claim[];
  readonly touchedAtMs: number;
}

/** Null when `directory` has none. */
export async function readMarker(directory: string): Promise<Marker | null> {
  const path = join(directory, UNFINISHED_MARKER);
  const stats = linkStatus(path);
  if (!stats?.isFile()) return null;
  const lines = ((await readIfPresent(path)) ?? '').split('\n');
  const byId = new Map(lines.flatMap(parseClaim).map((claim) => [claim.id, claim]));
  return { claims: [...byId.values()], touchedAtMs: Number(stats.mtimeMs) };
}

/** Fails if a restore that has claimed `directory` is still at work. */
export function refuseRunning(directory: string, marker: Marker | null): void {
  for (const { holder, hasEnded } of marker?.claims ?? []) {
    if (hasEnded) continue;
    const isVisible = isProcessVisible(holder.mark);
    if (isVisible ? isProcessGone(holder.mark) : Date.now() - (marker?.touchedAtMs ?? 0) > SILENCE_MS_MAX) continue;
    const who = `process ${holder.pid} on ${holder.host}`;
    throw new BackupError(
      'TARGET_IN_USE',
      `cannot restore into ${directory}: another restore is running there (${who})`,
      {
        hint: isVisible
          ? 'wait for it to finish, or stop it first'
          : `wait for it to finish; if it has died, try again in ${SILENCE_MS_MAX / 1000} seconds`,
      },
    );
  }
}

export function thisProcess(): Holder {
  return { host: hostname(), pid: process.pid, mark: ownProcessMark() ?? '' };
}

// The line for people, and one that a crash has cut short, are no claims.
function parseClaim(line: string): Claim[] {
  try {
    return [v.parse(Claim, JSON.parse(line))];
  } catch {
    return [];
  }
}
