import { JOB_WEIGHT } from '../../../linux/cgroups/systemd.js';
import { UNIT_DIRECTORY } from '../../../postgres/file-classes.js';
import type { InstalledCluster } from '../cluster.js';
import { givenLine } from '../given.js';
import type { CommandLines } from './command-lines.js';
import { environmentFileOf, loginFileOf } from './environment.js';
import { millisecondsOf, spellDuration } from './flags.js';
import { TIMED_JOBS, type TimedJobTemplate, WAL_STREAM } from './jobs.js';
import { type SetupFile, setupFile } from './setup-file.js';

/** The administrator's own program, if there is one. */
const FAILURE_HOOK = '/etc/direct-backup/on-failure';
const FREQUENT_JOB_LIMIT = '10min';
/** After the job's own --timeout, so that its clean stop comes first. */
const CLEAN_STOP_MS = 5 * 60_000;

/** `given` names what setup was told. */
export function unitFiles(
  cluster: InstalledCluster,
  commands: CommandLines,
  {
    given,
    backpressure,
    stream,
  }: { readonly given: readonly string[]; readonly backpressure: boolean; readonly stream: boolean },
): SetupFile[] {
  return [
    ...timedJobs(commands).flatMap((job) => [jobService(job, cluster, commands, given), jobTimer(job, cluster)]),
    failureService(cluster),
    ...(stream ? [streamService(cluster, commands)] : []),
    ...(backpressure ? [backpressureService(cluster, commands)] : []),
    ...(backpressure || cluster.unit.kind !== 'debian' ? [serverDropIn(cluster, commands, backpressure)] : []),
  ];
}

export function timedJobs(commands: CommandLines): TimedJobTemplate[] {
  return TIMED_JOBS.filter((job) => commands.canRun(job));
}

export function unitPath(name: string): string {
  return `${UNIT_DIRECTORY}/${name}`;
}

export function dropInName({ unit, prefix }: InstalledCluster): string {
  return `${unit.name}.d/${prefix}.conf`;
}

export function unitName({ prefix }: InstalledCluster, command: string, type: 'service' | 'timer'): string {
  return `${prefix}-${command}.${type}`;
}

/** The cgroup is delegated to the user of the server's unit. Patroni's is the cluster's owner; root may write any. */
export function backpressureUser(cluster: InstalledCluster): string {
  return cluster.unit.kind === 'patroni' ? ownerOf(cluster) : 'root';
}

function jobService(
  job: TimedJobTemplate,
  cluster: InstalledCluster,
  commands: CommandLines,
  given: readonly string[],
): SetupFile {
  const { timeout } = commands.settingsOf(job);
  const limit = timeout && spellDuration(millisecondsOf(timeout, 'timeout') + CLEAN_STOP_MS, 'timeout');
  return unitFile(unitName(cluster, job.command, 'service'), [
    ...(job.command === 'push' ? [givenLine(given)] : []),
    '[Unit]',
    `Description=${job.description} (${cluster.prefix})`,
    'Wants=network-online.target',
    `After=network-online.target ${cluster.unit.name}`,
    `OnFailure=${unitName(cluster, 'failure@%n', 'service')}`,
    '',
    '[Service]',
    'Type=oneshot',
    ...asOwner(cluster),
    `ExecStart=${execLine([...commands.of(job), ...(job.isFrequent ? ['--quiet'] : [])])}`,
    `TimeoutStartSec=${limit ?? (job.isFrequent ? FREQUENT_JOB_LIMIT : 'infinity')}`,
    'SyslogIdentifier=direct-backup',
    `CPUWeight=${JOB_WEIGHT}`,
    `IOWeight=${JOB_WEIGHT}`,
    '# Lets a job that has lowered its priority raise it again when it starves.',
    'LimitNICE=+0',
  ]);
}

/** With the repositories' secrets and the login. */
function asOwner(cluster: InstalledCluster): string[] {
  return [
    `User=${ownerOf(cluster)}`,
    `EnvironmentFile=-${environmentFileOf(cluster)}`,
    `EnvironmentFile=-${loginFileOf(cluster)}`,
  ];
}

function jobTimer(job: TimedJobTemplate, cluster: InstalledCluster): SetupFile {
  return unitFile(unitName(cluster, job.command, 'timer'), [
    '[Unit]',
    `Description=${job.description} (${cluster.prefix})`,
    '',
    '[Timer]',
    `OnCalendar=${job.calendar}`,
    ...(job.isFrequent ? [] : ['RandomizedDelaySec=30min', 'Persistent=true']),
    '',
    '[Install]',
    'WantedBy=timers.target',
  ]);
}

function failureService(cluster: InstalledCluster): SetupFile {
  return unitFile(unitName(cluster, 'failure@', 'service'), [
    '[Unit]',
    'Description=Report the failure of %i',
    `ConditionFileIsExecutable=${FAILURE_HOOK}`,
    '',
    '[Service]',
    'Type=oneshot',
    `ExecStart=/usr/bin/env ${FAILURE_HOOK} %i`,
    `TimeoutStartSec=${FREQUENT_JOB_LIMIT}`,
    'SyslogIdentifier=direct-backup',
  ]);
}

function streamService(cluster: InstalledCluster, commands: CommandLines): SetupFile {
  return unitFile(unitName(cluster, WAL_STREAM.command, 'service'), [
    '[Unit]',
    `Description=Store PostgreSQL's new WAL as it is written (${cluster.prefix})`,
    '# So it is stopped after the server, whose last WAL it stores, and before the network.',
    'After=network.target',
    `Before=${cluster.unit.name}`,
    'StartLimitIntervalSec=0',
    '',
    '[Service]',
    ...asOwner(cluster),
    `ExecStart=${execLine(commands.of(WAL_STREAM))}`,
    'Restart=always',
    'RestartSec=5s',
    'SyslogIdentifier=direct-backup',
    '',
    '[Install]',
    'WantedBy=multi-user.target',
  ]);
}

function backpressureService(cluster: InstalledCluster, commands: CommandLines): SetupFile {
  const stateDirectory = `${cluster.prefix}-backpressure`;
  return unitFile(unitName(cluster, 'backpressure', 'service'), [
    '[Unit]',
    `Description=Slow PostgreSQL's writers before WAL fills the disk (${cluster.prefix})`,
    `After=${cluster.unit.name}`,
    '',
    '[Service]',
    `User=${backpressureUser(cluster)}`,
    `StateDirectory=${stateDirectory}`,
    `Environment=XDG_STATE_HOME=%S/${stateDirectory}`,
    `ExecStart=${execLine(commands.backpressure())}`,
    '# Runs after a crash too, so that no cap is left behind.',
    `ExecStopPost=${execLine(commands.release())}`,
    'SuccessExitStatus=129 130 143',
    'Restart=always',
    'RestartSec=5s',
    'SyslogIdentifier=direct-backup',
    '',
    '[Install]',
    'WantedBy=multi-user.target',
  ]);
}

function serverDropIn(cluster: InstalledCluster, commands: CommandLines, backpressure: boolean): SetupFile {
  const forCaps = [
    'Delegate=yes',
    '# systemd cannot start the service again in a cgroup that is still split for a cap.',
    `ExecStopPost=-${execLine(commands.release())}`,
  ];
  return unitFile(dropInName(cluster), [
    '[Service]',
    ...(cluster.unit.kind === 'debian' ? [] : [`EnvironmentFile=-${environmentFileOf(cluster)}`]),
    ...(backpressure ? forCaps : []),
  ]);
}

function unitFile(name: string, lines: readonly string[]): SetupFile {
  return setupFile(name, unitPath(name), lines);
}

function ownerOf({ owner }: InstalledCluster): string {
  return owner.name !== null && /^[a-z_][\w-]*$/i.test(owner.name) ? owner.name : String(owner.uid);
}

// systemd expands % and $ inside quotes too.
function execLine(words: readonly string[]): string {
  const quoted = words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `"${word.replace(/["\\]/g, '\\$&')}"`));
  return quoted.join(' ').replace(/[%$]/g, '$&$&');
}
