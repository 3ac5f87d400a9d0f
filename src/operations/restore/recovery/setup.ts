import { usageError } from '../../../common/errors.js';
import { formatTimestamp } from '../../../common/time.js';
import { formatLsn } from '../../../postgres/wal/lsn.js';
import type { Replay } from '../../../recovery/plan.js';
import type { Target } from '../../../recovery/target.js';
import { editsToRedirect } from '../../../server/tablespace-redirect.js';
import type { FeedOptions } from '../../../server/wal-feed.js';
import type { RestoreDestination } from '../target/destination.js';
import { leaveToServer, type RecoveryContext, type ServerRecovery } from './by-server.js';
import type { Method } from './method.js';
import { serverNeeds } from './restore-command.js';

/** Where the restored cluster is recovered to, and by whom. */
export interface Recovery {
  readonly target: { readonly kind: Target['kind']; readonly value: string | null };
  /** The one that is followed. */
  readonly timeline: number;
  /** The one on which the cluster goes on. Null if it keeps its own, or if the server has yet to choose. */
  readonly newTimeline: number | null;
  readonly standby: boolean;
  /** How many archived segments are replayed. A standby with no target goes on from there. */
  readonly segments: number;
  /** The last time that is recovered. */
  readonly reachesTime: string;
  /** Where the last record that is replayed ends. */
  readonly endLsn: string;
  /** Why replay is left to the server, when it is started. Null if the restore leaves it nothing to do. */
  readonly leftToServer: string | null;
  /** Null unless the server has to reach the repository. */
  readonly restoreCommand: string | null;
  /** What its environment must have for that command to work, in sentences. */
  readonly serverNeeds: readonly string[];
}

/** All that it takes to bring that about. */
export interface RecoverySetup extends FeedOptions {
  readonly report: Recovery;
  readonly method: Method;
  /** Null unless replay is left to the server. */
  readonly server: ServerRecovery | null;
}

export async function setUpRecovery(
  replay: Replay,
  method: Method,
  destination: RestoreDestination,
  context: RecoveryContext,
): Promise<RecoverySetup> {
  const { target, timeline, segments, reachesUs, end } = replay;
  const { opened, standby = false } = context;
  if (replay.isForeign && context.keepArchiving && !standby) {
    throw usageError(
      "this backup is of another copy of the cluster, and its WAL would clash with the archive's",
      'leave out --keep-archiving, and then archive it under a --source of its own',
    );
  }
  const server = method.kind === 'server' ? leaveToServer(replay, context) : null;
  const moved = replay.tablespaces.filter(({ oid }) => destination.redirected.includes(oid));
  const restoreCommand = server?.restoreCommand ?? null;
  const report: Recovery = {
    target: { kind: target.kind, value: target.value },
    timeline,
    newTimeline: method.kind === 'new timeline' || method.kind === 'supervised' ? replay.highestTimeline + 1 : null,
    standby,
    segments,
    reachesTime: formatTimestamp(reachesUs),
    endLsn: formatLsn(end.record.endLsn),
    leftToServer: method.kind === 'server' ? method.why : null,
    restoreCommand,
    serverNeeds: restoreCommand === null ? [] : serverNeeds(opened),
  };
  const edits = await editsToRedirect(replay.walPath, moved);
  return { report, replay, method, edits, server, sparesMemory: context.maxMemory !== undefined };
}
