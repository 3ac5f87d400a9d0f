import { join } from 'node:path';
import { BackupError, usageError } from '../../common/errors.js';
import { linkStatus, listNames } from '../../common/live-files.js';
import { exists } from '../../common/optional-file.js';
import { resolveGiven } from '../../common/paths.js';
import type { JobOptions } from '../../common/progress.js';
import { shellWord } from '../../common/text.js';
import { runJob } from '../../job/job.js';
import { debianClusterOf } from '../../postgres/config/debian-cluster.js';
import {
  AUTO_FILE,
  findHolds,
  type Hold,
  readAutoFile,
  SEALED_NAMES,
  type SealedSetting,
  settingIn,
} from '../../postgres/config/seal.js';
import { isOff } from '../../postgres/config/syntax.js';
import { CONTROL_FILE_PATH } from '../../postgres/control-file.js';
import { type DataDirectory, inspectDataDirectory } from '../../postgres/data-directory.js';
import { readPostmaster } from '../../postgres/postmaster-pid.js';
import { DATABASE_SERVICE, runningService } from '../../postgres/server-service.js';
import { findUnmarked, markReady } from '../../postgres/wal/mark-ready.js';
import { isHistoryName } from '../../postgres/wal/segment.js';
import { findLiveOriginal } from '../restore/cluster/live-original.js';
import { PATRONI_FILE, startedByDebian } from '../restore/cluster/under-patroni.js';
import { isLockedForReplay, readMarker, refuseRunning } from '../restore/target/unfinished-marker.js';
import { planPutBack } from './put-back.js';
import { askServer, type RunningSettings, readUnsealed, type UnsealedSettings } from './settings.js';
import { liftSeal } from './unseal.js';

/** Which sealed copy becomes the original. */
export interface AdoptOptions extends JobOptions {
  /** Its data directory. The server may be running or stopped. */
  readonly dir: string;
  /** How to reach its server, which is only asked whether it needs a restart. */
  readonly dbname?: string | undefined;
  /** The repository's key. It is copied to where the original had it, if nothing is there. */
  readonly keyFile?: string | undefined;
  /** Say what would happen, but change nothing. */
  readonly dryRun?: boolean | undefined;
}

/** What `adopt` did, or with `dryRun` would do. */
export interface AdoptResult {
  readonly dir: string;
  readonly dryRun: boolean;
  /** False when there was no seal to lift. */
  readonly wasSealed: boolean;
  /** The two settings that a seal holds, as the configuration files now give them. */
  readonly settings: Readonly<Record<SealedSetting, string>>;
  /** WAL files from the time under the seal that now wait for the archiver. */
  readonly walQueued: readonly string[];
  /** What was put back outside the data directory, and where the file that it replaced is kept. */
  readonly files: readonly { readonly path: string; readonly keptAs: string | null }[];
  /** The name of the source that it goes on with. */
  readonly sourceName: string | null;
  /** Such as `15/main`, if pg_ctlcluster runs it. */
  readonly debianCluster: string | null;
  readonly running: boolean;
  /** The server runs with other values than `settings`. Never true of a stopped one. */
  readonly restartNeeded: boolean;
  /** For a shell. Null unless a restart is needed. */
  readonly restartCommand: string | null;
  /** All that still keeps the server from archiving, each with what to do. The command exits 3 if there is any. */
  readonly problems: readonly string[];
  readonly warnings: readonly string[];
}

/**
 * Turns a sealed copy into the original: from its next start it has that one's configuration, archives, and runs its
 * subscriptions, as that did.
 */
export function adopt(options: AdoptOptions): Promise<AdoptResult> {
  return runJob(options, async (job) => {
    const { dbname, keyFile, dryRun = false } = options;
    const cluster = await inspectRestored(options.dir);
    const { dir } = cluster;
    const holds = findHolds(await readAutoFile(dir));
    const postmaster = await readPostmaster(dir);
    const isRunning = postmaster !== null;
    const running = postmaster && (await askServer(job, { dir, postmaster, dbname }));
    const putBack = await planPutBack({ dir, isRunning, running, keyFile, warn: job.warn });
    const { unsealed } = putBack;
    const archives = !isOff(settingIn(unsealed.all, 'archive_mode'));
    const archiveHold = holds.find(({ name }) => name === 'archive_mode');
    if (archives && archiveHold?.walClashes && archiveHold.isIntact) throw clashingCopy(dir);
    const original = await findLiveOriginal(dir, unsealed.all, putBack.formerDir);
    if (original && (holds.length > 0 || putBack.changesServer)) throw await originalRuns(dir, original);
    if (original) job.warn(`${original} is running, and archives to the same place; stop one of the two for good`);
    const problems = archives ? [...putBack.missing] : [];
    if (!archives) for (const lack of putBack.missing) job.warn(lack);
    for (const name of SEALED_NAMES) {
      // Whoever has set archive_mode since the restore has chosen not to archive.
      const isProblem = name === 'archive_mode' && (archives || archiveHold?.isIntact);
      for (const obstacle of obstaclesTo(name, { holds, unsealed, running }))
        if (isProblem) problems.push(obstacle);
        else job.warn(obstacle);
    }

    const walQueued = archives && archiveHold ? await unmarkedWal(cluster) : [];
    const restartNeeded =
      isRunning &&
      (putBack.changesServer ||
        (running ? differs(running, unsealed) : holds.some(({ isIntact }) => isIntact) || isChangedSinceStart(dir)));
    if (!dryRun) putBack.carryOut();
    if (!dryRun && holds.length > 0) {
      // In this order, a second run finishes what an interrupted one began.
      await markReady(cluster, walQueued);
      await liftSeal(dir, { isRunning, signal: job.signal, logDirectory: unsealed.main.get('log_directory') });
    }
    const settings = Object.fromEntries(SEALED_NAMES.map((name) => [name, settingIn(unsealed.all, name)]));
    return {
      dir,
      dryRun,
      wasSealed: holds.length > 0,
      settings: settings as AdoptResult['settings'],
      walQueued,
      files: putBack.files.map(({ path, keptAs }) => ({ path, keptAs })),
      sourceName: putBack.sourceName,
      debianCluster: startedByDebian(dir, unsealed.configFile),
      running: isRunning,
      restartNeeded,
      restartCommand: restartNeeded ? await controlCommand('restart', dir, unsealed) : null,
      problems,
      warnings: job.warnings,
    };
  });
}

async function inspectRestored(dirAsGiven: string): Promise<DataDirectory> {
  const hint = 'name the directory that was restored into';
  if (!dirAsGiven) throw usageError('no directory was given', hint);
  const dir = await resolveGiven(dirAsGiven);
  const marker = await readMarker(dir);
  if ((await isLockedForReplay(dir)) || (marker && !(await exists(join(dir, CONTROL_FILE_PATH))))) {
    throw new BackupError('CLUSTER_NOT_CLEAN', `cannot adopt ${dir}: its restore has not finished`, {
      hint: 'wait for it; if it was interrupted, run it again with --delta',
    });
  }
  refuseRunning(dir, marker);
  const cluster = await inspectDataDirectory(dir);
  if (cluster) return cluster;
  throw usageError(`${dir} is not a PostgreSQL data directory`, hint);
}

function clashingCopy(dir: string): BackupError {
  const why = "it is an unpacked export, which keeps the original's timeline, or another copy's backup";
  return usageError(
    `cannot adopt ${dir}: its WAL would clash with the archive's, since ${why}`,
    "to replace the original, restore one of the original's backups; or give this cluster's archive_command a " +
      '--source of its own, run ALTER SYSTEM SET archive_mode = on, and adopt it then',
  );
}

async function originalRuns(dir: string, original: string): Promise<BackupError> {
  const stop = await controlCommand('stop', original, await readUnsealed(original, null));
  const why = `the original in ${original} is running and archiving, and two primaries would split the archive's history`;
  return new BackupError('TARGET_IN_USE', `cannot adopt ${dir}: ${why}`, {
    hint:
      `stop the original for good with \`${stop}\`, and restore again if it has committed since the restore; ` +
      "or, to keep both, give the copy's archive_command a --source of its own",
  });
}

interface Facts {
  readonly holds: readonly Hold[];
  readonly unsealed: UnsealedSettings;
  readonly running: RunningSettings | null;
}

/** What keeps a setting off that is not the seal's doing, and so is left alone. */
function obstaclesTo(name: SealedSetting, { holds, unsealed, running }: Facts): string[] {
  const now = running?.get(name);
  if (!isOff(settingIn(unsealed.all, name))) {
    if (!now?.isFromCommandLine || !isOff(now.value)) return [];
    const advice = 'stop it and start it without that, since pg_ctl restart keeps it';
    return [`the server's command line sets ${name} = ${now.value}; ${advice}`];
  }
  const hold = holds.find((each) => each.name === name);
  const wanted = hold?.original ?? settingIn(unsealed.main, name);
  if (isOff(wanted)) return [];
  return [
    hold?.isIntact
      ? `${name} stays off: the original ran with ${wanted}, but ${unsealed.configFile} does not set that; bring the original's settings into it`
      : `${name} stays off: ${AUTO_FILE} says so, apart from any seal; to undo that, run ALTER SYSTEM SET ${name} = '${wanted}' and restart`,
  ];
}

/** Of the timeline that the restore began, and any later one. Until recovery ends there is none. */
async function unmarkedWal(cluster: DataDirectory): Promise<string[]> {
  const { dir, control } = cluster;
  for (const signal of ['recovery.signal', 'standby.signal']) if (await exists(join(dir, signal))) return [];
  // pg_control lags behind a promotion. An empty history file only keeps a number taken.
  const later = (listNames(join(dir, 'pg_wal')) ?? [])
    .filter((name) => isHistoryName(name) && linkStatus(join(dir, 'pg_wal', name))?.size)
    .map((name) => Number.parseInt(name, 16));
  return findUnmarked(cluster, Math.max(control.timeline, ...later));
}

function differs(running: RunningSettings, { all }: UnsealedSettings): boolean {
  const meaning = (value: string): string =>
    isOff(value) ? 'off' : value.toLowerCase().replace(/^(true|yes|1)$/, 'on');
  return SEALED_NAMES.some((name) => {
    const [now, next] = [running.get(name), meaning(settingIn(all, name))];
    return now !== undefined && meaning(now.value) !== next && (!now.isFromCommandLine || isOff(now.value));
  });
}

// The server writes postmaster.opts at each start.
function isChangedSinceStart(dir: string): boolean {
  const timeOf = (name: string): bigint => linkStatus(join(dir, name))?.mtimeNs ?? 0n;
  return timeOf(AUTO_FILE) > timeOf('postmaster.opts');
}

async function controlCommand(
  action: 'restart' | 'stop',
  dir: string,
  { all, configFile }: UnsealedSettings,
): Promise<string> {
  // Restarting Patroni's own service would cause a failover.
  if (await exists(join(dir, PATRONI_FILE)))
    return action === 'stop'
      ? 'systemctl stop patroni'
      : `patronictl restart ${shellWord(all.get('cluster_name') ?? 'SCOPE')}`;
  const service = await runningService(dir);
  if (service !== null && DATABASE_SERVICE.test(service)) return `systemctl ${action} ${shellWord(service)}`;
  const debian = debianClusterOf(configFile);
  return debian ? `pg_ctlcluster ${shellWord(debian)} ${action}` : `pg_ctl -D ${shellWord(dir)} ${action}`;
}
