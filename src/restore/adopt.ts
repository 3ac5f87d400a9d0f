import { join } from 'node:path';
import { BackupError } from '../errors.js';
import { linkStatus, listNames } from '../io/live-files.js';
import { exists } from '../io/optional-file.js';
import { resolveGiven } from '../io/real-path.js';
import { shellWord } from '../io/shell-word.js';
import { runJob } from '../pipeline/job.js';
import { isOff } from '../postgres/config-syntax.js';
import { CONTROL_FILE_PATH } from '../postgres/control-file.js';
import { type DataDirectory, inspectDataDirectory } from '../postgres/data-directory.js';
import { readPostmaster } from '../postgres/postmaster-pid.js';
import {
  AUTO_FILE,
  findHolds,
  type Hold,
  readAutoFile,
  SEALED_NAMES,
  type SealedSetting,
  settingIn,
} from '../postgres/seal.js';
import { DATABASE_SERVICE, runningService } from '../postgres/server-service.js';
import { announce, findUnannounced } from '../postgres/unannounced-wal.js';
import { isHistoryName } from '../postgres/wal-segment.js';
import type { JobOptions } from '../progress.js';
import { liftSeal } from './adopt-lift.js';
import { askServer, type RunningSettings, readUnsealed, type UnsealedSettings } from './adopt-outlook.js';
import { isLockedForReplay } from './replay-lock.js';
import { readMarker, refuseRunning } from './unfinished-marker.js';

/** Which sealed copy becomes the original. */
export interface AdoptOptions extends JobOptions {
  /** Its data directory. The server may be running or stopped. */
  readonly dir: string;
  /** How to reach its server, which is only asked whether it needs a restart. */
  readonly dbname?: string | undefined;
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
  readonly running: boolean;
  /** The server runs with other values than `settings`. Never true of a stopped one. */
  readonly restartNeeded: boolean;
  /** For a shell. Null unless a restart is needed. */
  readonly restartCommand: string | null;
  readonly warnings: readonly string[];
}

/** Turns a sealed copy into the original: from its next start it archives, and runs its subscriptions, as that did. */
export function adopt(options: AdoptOptions): Promise<AdoptResult> {
  return runJob(options, async (job) => {
    const { dbname, dryRun = false } = options;
    const cluster = await inspectRestored(options.dir);
    const { dir } = cluster;
    const holds = findHolds(await readAutoFile(dir));
    const postmaster = await readPostmaster(dir);
    const running = postmaster && (await askServer(job, { dir, postmaster, dbname }));
    const unsealed = await readUnsealed(dir, running);
    const archives = !isOff(settingIn(unsealed.all, 'archive_mode'));
    const archiveHold = holds.find(({ name }) => name === 'archive_mode');
    if (archives && archiveHold?.walClashes && archiveHold.isIntact) throw clashingCopy(dir);
    for (const name of SEALED_NAMES)
      for (const warning of obstaclesTo(name, { holds, unsealed, running })) job.warn(warning);

    const walQueued = archives && archiveHold ? await unannouncedWal(cluster) : [];
    const restartNeeded =
      postmaster !== null &&
      (running ? differs(running, unsealed) : holds.some(({ isIntact }) => isIntact) || isChangedSinceStart(dir));
    if (!dryRun && holds.length > 0) {
      // In this order, a second run finishes what an interrupted one began.
      await announce(cluster, walQueued);
      await liftSeal(dir, { isRunning: postmaster !== null, signal: job.signal });
    }
    const settings = Object.fromEntries(SEALED_NAMES.map((name) => [name, settingIn(unsealed.all, name)]));
    return {
      dir,
      dryRun,
      wasSealed: holds.length > 0,
      settings: settings as AdoptResult['settings'],
      walQueued,
      running: postmaster !== null,
      restartNeeded,
      restartCommand: restartNeeded ? await restartCommandFor(dir) : null,
      warnings: job.warnings,
    };
  });
}

async function inspectRestored(dirAsGiven: string): Promise<DataDirectory> {
  const hint = 'name the directory that was restored into';
  if (!dirAsGiven) throw new BackupError('USAGE', 'no directory was given', { hint });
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
  throw new BackupError('USAGE', `${dir} is not a PostgreSQL data directory`, { hint });
}

function clashingCopy(dir: string): BackupError {
  const why = "it is an unpacked export, which keeps the original's timeline, or another copy's backup";
  return new BackupError('USAGE', `cannot adopt ${dir}: its WAL would clash with the archive's, since ${why}`, {
    hint:
      "to replace the original, restore one of the original's backups; or give this cluster's archive_command a " +
      '--source of its own, run ALTER SYSTEM SET archive_mode = on, and adopt it then',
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
    const isOverridden = now?.isFromCommandLine && isOff(now.value);
    return isOverridden
      ? [
          `the server's command line sets ${name} = ${now.value}; stop it and start it without that, since pg_ctl restart keeps it`,
        ]
      : [];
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
async function unannouncedWal(cluster: DataDirectory): Promise<string[]> {
  const { dir, control } = cluster;
  for (const signal of ['recovery.signal', 'standby.signal']) if (await exists(join(dir, signal))) return [];
  // pg_control lags behind a promotion. An empty history file only keeps a number taken.
  const later = (listNames(join(dir, 'pg_wal')) ?? [])
    .filter((name) => isHistoryName(name) && linkStatus(join(dir, 'pg_wal', name))?.size)
    .map((name) => Number.parseInt(name, 16));
  return findUnannounced(cluster, Math.max(control.timeline, ...later));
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

async function restartCommandFor(dir: string): Promise<string> {
  const service = await runningService(dir);
  return service !== null && DATABASE_SERVICE.test(service)
    ? `systemctl restart ${shellWord(service)}`
    : `pg_ctl -D ${shellWord(dir)} restart`;
}
