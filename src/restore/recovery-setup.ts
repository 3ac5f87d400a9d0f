import { BackupError } from '../errors.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import { statusPathOf } from '../postgres/archive-status.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatMoment } from '../wal/moments.js';
import { restoreCommand, serverNeeds } from './recovery-command.js';
import type { Replay } from './recovery-plan.js';
import { type RecoveryOptions, type Target, targetSettings } from './recovery-target.js';

/** What the restored server will do when it is started. */
export interface Recovery {
  readonly target: { readonly kind: Target['kind']; readonly value: string | null };
  readonly timeline: number;
  readonly standby: boolean;
  /** How many archived segments it replays, at most. */
  readonly segments: number;
  /** The last moment that it recovers, where that is known. */
  readonly reachesTime: string | null;
  /** Null when the restored directory holds all that it needs. */
  readonly restoreCommand: string | null;
  /** What its environment must have for that command to work, in sentences. */
  readonly serverNeeds: readonly string[];
}

/** What to put in the restored directory to bring that about. */
export interface RecoverySetup {
  readonly outline: Recovery;
  readonly settings: Readonly<Record<string, string>>;
  /** The backup's archived WAL and the signal file, by their paths in the directory. */
  files(): AsyncIterable<{ readonly path: string; readonly content: Buffer }>;
  /** An archived file to try the command on. */
  readonly trialName: string | null;
}

interface Context extends Pick<RecoveryOptions, 'standby' | 'timeline'> {
  readonly opened: readonly OpenedRepository[];
  readonly cluster: ClusterInfo;
  readonly sourceName: string | null;
  readonly keepArchiving?: boolean | undefined;
}

export function setUpRecovery(replay: Replay, context: Context): RecoverySetup {
  const { timelines, target, timeline, segments, reachesUs } = replay;
  const { cluster, standby = false } = context;
  const command = chooseCommand(replay, context);
  if (command === null && context.keepArchiving && !standby && timelines.files.length > 0) {
    throw new BackupError(
      'USAGE',
      `this server would stay on timeline ${cluster.timeline}, and its WAL would clash with the archive's`,
      {
        hint: 'leave out --keep-archiving, and then archive it under a --source of its own',
      },
    );
  }
  const settings: Record<string, string> = {};
  if (command !== null) settings.restore_command = command;
  if (command !== null || standby) {
    // Only a standby is left to follow timelines that appear later. A timeline's number needs its history file.
    const isHighest = timelines.numbers([]).every((other) => other <= timeline);
    const follows = standby && isHighest && context.timeline === undefined && target.kind === 'end';
    const fixed = timeline === cluster.timeline ? 'current' : String(timeline);
    settings.recovery_target_timeline = follows ? 'latest' : fixed;
    if (target.kind !== 'end') settings.recovery_target_action = standby ? 'pause' : 'promote';
    Object.assign(settings, targetSettings(replay.stopAt));
  }
  return {
    outline: {
      target: { kind: target.kind, value: target.value },
      timeline,
      standby,
      segments: segments.length,
      reachesTime: reachesUs === null ? null : formatMoment(reachesUs),
      restoreCommand: command,
      serverNeeds: command === null ? [] : serverNeeds(context.opened),
    },
    settings,
    trialName: command === null ? null : ((segments[0] ?? timelines.files.at(-1))?.name ?? null),
    // With these in place the directory is a whole backup, as pg_verifybackup expects, even if the store goes away.
    async *files() {
      for (const { name } of timelines.neededBy(cluster)) {
        yield { path: `pg_wal/${name}`, content: await timelines.content(name) };
        yield { path: statusPathOf(name, 'done'), content: Buffer.alloc(0) };
      }
      if (standby || command !== null)
        yield { path: standby ? 'standby.signal' : 'recovery.signal', content: Buffer.alloc(0) };
    },
  };
}

// Wherever there is an archive the server recovers from it, even with nothing to replay: only then does it move to a
// timeline that is new to the archive. A stopped cluster is consistent as it is, and would find no record to stop at.
function chooseCommand(
  { usesArchive, target, stopAt, segments }: Replay,
  { opened, cluster, sourceName, standby, keepArchiving }: Context,
): string | null {
  const needsRecovery =
    cluster.role !== 'stopped' || segments.length > 0 || standby || (keepArchiving && stopAt.kind === 'end');
  if (!usesArchive || !needsRecovery) return null;
  const url = opened.find(({ description }) => description === null)?.repository.storage.url;
  if (url === undefined) return restoreCommand(opened, sourceName);
  if (target.kind === 'backup-end' || segments.length === 0) return null;
  throw new BackupError('USAGE', `PostgreSQL cannot fetch WAL from ${url}, which only this program can reach`, {
    hint: 'restore with toBackupEnd, or from a directory or S3',
  });
}
