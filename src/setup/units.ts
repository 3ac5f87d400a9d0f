import { JOB_WEIGHT } from '../host/systemd.js';
import type { CommandLines } from './command-lines.js';
import { environmentFileOf } from './environment.js';
import { millisecondsOf, spellDuration } from './flags.js';
import { TIMED_JOBS, type TimedJob } from './jobs.js';
import { type SetupFile, setupFile } from './setup-file.js';
import type { Site } from './site.js';

const UNIT_DIRECTORY = '/etc/systemd/system';
/** After the job's own --timeout, so that its clean stop comes first. */
const CLEAN_STOP_MS = 5 * 60_000;

export function unitFiles(site: Site, commands: CommandLines): SetupFile[] {
  return [
    ...TIMED_JOBS.flatMap((job) => [jobService(job, site, commands), jobTimer(job, site)]),
    backpressureService(site, commands),
    serverDropIn(site, commands),
  ];
}

export function unitName({ prefix }: Site, command: string, type: 'service' | 'timer'): string {
  return `${prefix}-${command}.${type}`;
}

/** The cgroup is delegated to the user of the server's unit. Patroni's is the cluster's owner; root may write any. */
export function backpressureUser(site: Site): string {
  return site.unit.kind === 'patroni' ? ownerOf(site) : 'root';
}

function jobService(job: TimedJob, site: Site, commands: CommandLines): SetupFile {
  const { timeout } = commands.settingsOf(job);
  const limit = timeout && spellDuration(millisecondsOf(timeout, 'timeout') + CLEAN_STOP_MS, 'timeout');
  return unitFile(unitName(site, job.command, 'service'), [
    '[Unit]',
    `Description=${job.description} (${site.prefix})`,
    'Wants=network-online.target',
    `After=network-online.target ${site.unit.name}`,
    '',
    '[Service]',
    'Type=oneshot',
    `User=${ownerOf(site)}`,
    `EnvironmentFile=-${environmentFileOf(site)}`,
    `ExecStart=${execLine(commands.of(job))}`,
    `TimeoutStartSec=${limit ?? 'infinity'}`,
    'SyslogIdentifier=direct-backup',
    `CPUWeight=${JOB_WEIGHT}`,
    `IOWeight=${JOB_WEIGHT}`,
    '# Lets a job that has lowered its priority raise it again when it starves.',
    'LimitNICE=+0',
  ]);
}

function jobTimer(job: TimedJob, site: Site): SetupFile {
  return unitFile(unitName(site, job.command, 'timer'), [
    '[Unit]',
    `Description=${job.description} (${site.prefix})`,
    '',
    '[Timer]',
    `OnCalendar=${job.calendar}`,
    'RandomizedDelaySec=30min',
    'Persistent=true',
    '',
    '[Install]',
    'WantedBy=timers.target',
  ]);
}

function backpressureService(site: Site, commands: CommandLines): SetupFile {
  const stateDirectory = `${site.prefix}-backpressure`;
  return unitFile(unitName(site, 'backpressure', 'service'), [
    '[Unit]',
    `Description=Slow PostgreSQL's writers before WAL fills the disk (${site.prefix})`,
    `After=${site.unit.name}`,
    '',
    '[Service]',
    `User=${backpressureUser(site)}`,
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

function serverDropIn(site: Site, commands: CommandLines): SetupFile {
  return unitFile(`${site.unit.name}.d/${site.prefix}.conf`, [
    '[Service]',
    'Delegate=yes',
    ...(site.unit.kind === 'debian' ? [] : [`EnvironmentFile=-${environmentFileOf(site)}`]),
    '# systemd cannot start the service again in a cgroup that is still split for a cap.',
    `ExecStopPost=-${execLine(commands.release())}`,
  ]);
}

function unitFile(name: string, lines: readonly string[]): SetupFile {
  return setupFile(name, `${UNIT_DIRECTORY}/${name}`, lines);
}

function ownerOf({ owner }: Site): string {
  return owner.name !== null && /^[a-z_][\w-]*$/i.test(owner.name) ? owner.name : String(owner.uid);
}

// systemd expands % and $ inside quotes too.
function execLine(words: readonly string[]): string {
  const quoted = words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `"${word.replace(/["\\]/g, '\\$&')}"`));
  return quoted.join(' ').replace(/[%$]/g, '$&$&');
}
