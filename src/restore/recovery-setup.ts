import { BackupError } from '../errors.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import { formatLsn } from '../postgres/lsn.js';
import type { Replay } from '../recovery/plan.js';
import type { Target } from '../recovery/target.js';
import { editsToRedirect, type WalEdit } from '../server/tablespace-redirect.js';
import { formatMoment } from '../wal/moments.js';
import type { Destination } from './destination.js';
import { serverNeeds } from './recovery-command.js';
import type { Method } from './recovery-method.js';
import { leaveToServer, type ServerRecovery } from './server-recovery.js';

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
  /** The last moment that is recovered. */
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
export interface RecoverySetup {
  readonly outline: Recovery;
  readonly replay: Replay;
  readonly method: Method;
  /** For the tablespaces that replay creates elsewhere than its WAL says. */
  readonly edits: readonly WalEdit[];
  /** Null unless replay is left to the server. */
  readonly server: ServerRecovery | null;
}

interface Context {
  readonly opened: readonly OpenedRepository[];
  readonly sourceName: string | null;
  readonly standby?: boolean | undefined;
  readonly timeline?: number | undefined;
  readonly keepArchiving?: boolean | undefined;
}

export async function setUpRecovery(
  replay: Replay,
  method: Method,
  destination: Destination,
  context: Context,
): Promise<RecoverySetup> {
  const { target, timeline, segments, reachesUs, end } = replay;
  const { opened, sourceName, standby = false } = context;
  if (replay.isForeign && context.keepArchiving && !standby) {
    throw new BackupError(
      'USAGE',
      "this backup is of another copy of the cluster, and its WAL would clash with the archive's",
      {
        hint: 'leave out --keep-archiving, and then archive it under a --source of its own',
      },
    );
  }
  const isTimelineGiven = context.timeline !== undefined;
  const server =
    method.kind === 'server'
      ? leaveToServer(replay, { opened, sourceName, isStandby: standby, isTimelineGiven })
      : null;
  const moved = replay.tablespaces.filter(({ oid }) => destination.redirected.includes(oid));
  const restoreCommand = server?.restoreCommand ?? null;
  const outline: Recovery = {
    target: { kind: target.kind, value: target.value },
    timeline,
    newTimeline: method.kind === 'branch' || method.kind === 'supervised' ? replay.highestTimeline + 1 : null,
    standby,
    segments,
    reachesTime: formatMoment(reachesUs),
    endLsn: formatLsn(end.record.endLsn),
    leftToServer: method.kind === 'server' ? method.why : null,
    restoreCommand,
    serverNeeds: restoreCommand === null ? [] : serverNeeds(opened),
  };
  return { outline, replay, method, edits: await editsToRedirect(replay.way, moved), server };
}
