// Replay that is left to the server which the user starts.
import { usageError } from '../../../common/errors.js';
import { isOff } from '../../../postgres/config/syntax.js';
import { RECOVERY_PLAN_FILE } from '../../../postgres/file-classes.js';
import { formatLsn } from '../../../postgres/wal/lsn.js';
import type { Replay } from '../../../recovery/plan.js';
import {
  followedTimeline,
  isFetched,
  plannedSegments,
  promotionSettings,
  timelineSetting,
} from '../../../recovery/planned-wal.js';
import type { RecoveryOptions } from '../../../recovery/target.js';
import type { OpenedRepository } from '../../../repository/open.js';
import type { Tuning } from '../../../workers/memory-plan.js';
import type { FetchPlan } from '../../wal-fetch/fetch-plan.js';
import { restoreCommand } from './restore-command.js';

/**
 * A clone made with pg_basebackup would otherwise inherit the target, and promote itself. Every line of ours names the
 * plan file, in a comment if nowhere else. ALTER SYSTEM drops comments, so the target goes by its name as well.
 * A standby keeps its restore_command, which pg_rewind needs after the next failover.
 */
const endCommand = (isStandby: boolean): string =>
  [
    'f=postgresql.auto.conf',
    `LC_ALL=C sed ${isStandby ? '-e /^restore_command/b ' : ''}-e /${RECOVERY_PLAN_FILE}/d -e /^recovery_target/d $f >$f.new && sync $f.new && mv $f.new $f`,
    `rm -f ${RECOVERY_PLAN_FILE}`,
    'for f in pg_wal/*.history; do [ -s $f ] || rm -f $f; done',
  ].join('; ');
const RELOAD_COMMAND = 'read -r pid <postmaster.pid && kill -HUP $pid';

export interface ServerRecovery {
  /** Null when the restored directory holds all that it needs. */
  readonly restoreCommand: string | null;
  readonly plan: FetchPlan;
  /** An archived file to try the command on. */
  readonly trialName: string | null;
  /** `current` is what the restored files set. */
  settings(current: ReadonlyMap<string, string>, hasInPlaceTablespace: boolean): Record<string, string>;
}

/** The options of the restore, and where its server is to find WAL. */
export interface RecoveryContext extends RecoveryOptions, Pick<Tuning, 'maxMemory'> {
  readonly opened: readonly OpenedRepository[];
  readonly sourceName: string | null;
  readonly keepArchiving?: boolean | undefined;
}

export function leaveToServer(replay: Replay, context: RecoveryContext): ServerRecovery {
  const { standby: isStandby = false } = context;
  const own = new Set(replay.timelines.neededBy(replay.backup.cluster).map(({ name }) => name));
  const planned = plannedSegments(replay, isStandby);
  const needs = planned.filter((segment) => isFetched(segment) && !own.has(segment.name)).map(({ name }) => name);
  const command = chooseCommand(replay, context, needs.length > 0);
  return {
    restoreCommand: command,
    plan: {
      needs: runsOf(needs),
      staged: planned
        .filter((segment) => !isFetched(segment) && replay.timelines.has(segment.name))
        .map(({ name }) => name),
      goesOn: isStandby,
      tablespaces: replay.tablespaces.map(({ oid, location }) => ({ oid, location })),
    },
    trialName: command === null ? null : (needs[0] ?? null),
    settings(current, hasInPlaceTablespace) {
      const pausesSummarizer = !isStandby && !isOff(current.get('summarize_wal') ?? 'off');
      const fetching = command ?? (isStandby ? null : `exit 1 # ${RECOVERY_PLAN_FILE}`);
      return {
        ...(fetching !== null && { restore_command: fetching }),
        recovery_end_command: endCommand(isStandby) + (pausesSummarizer ? `; ${RELOAD_COMMAND}` : ''),
        ...(pausesSummarizer && { summarize_wal: 'off' }),
        // With it on, replay would stop wherever the original raised a limit that the plan could not see.
        ...(!isStandby && !replay.knowsLimits && { hot_standby: 'off' }),
        ...(hasInPlaceTablespace && { allow_in_place_tablespaces: 'on' }),
        ...(isStandby ? standbySettings(replay, context) : promotionSettings(replay)),
      };
    },
  };
}

function standbySettings(replay: Replay, { timeline: given }: RecoveryContext): Record<string, string> {
  const { timelines, timeline, target, backup, end, hasRecords } = replay;
  // Only a standby is left to follow timelines that appear later.
  const follows =
    target.kind === 'end' && given === undefined && timelines.numbers([]).every((other) => other <= timeline);
  const followed = follows ? 'latest' : timelineSetting(followedTimeline(replay, true), backup.cluster.timeline);
  if (target.kind === 'end') return { recovery_target_timeline: followed };
  return {
    recovery_target_timeline: followed,
    recovery_target_action: 'pause',
    recovery_target_inclusive: hasRecords ? 'on' : 'off',
    recovery_target_lsn: formatLsn(hasRecords ? end.record.lsn : end.record.endLsn),
  };
}

// Even with no segment to fetch, only the archive can tell the server which timelines have been taken since.
function chooseCommand(
  { timelines, isForeign, target }: Replay,
  { opened, sourceName, standby }: RecoveryContext,
  needsWal: boolean,
): string | null {
  // A standby follows an archive that begins only later, too.
  const follows = standby && target.kind === 'end';
  if ((timelines.listing.isEmpty && !follows) || isForeign) return null;
  const url = opened.find(({ description }) => description === null)?.repository.storage.url;
  if (url === undefined) return restoreCommand(opened, sourceName);
  if (!needsWal) return null;
  throw usageError(
    `PostgreSQL cannot fetch WAL from ${url}, which only this program can reach`,
    "let the restore recover the cluster itself, with PostgreSQL's programs at hand, or restore from a URL or a path",
  );
}

/** The names are in order, and none is left out between two of one timeline that the server will ask the archive for. */
function runsOf(names: readonly string[]): [string, string][] {
  const byTimeline = new Map<string, [string, string]>();
  for (const name of names) byTimeline.set(name.slice(0, 8), [byTimeline.get(name.slice(0, 8))?.[0] ?? name, name]);
  return [...byTimeline.values()];
}
