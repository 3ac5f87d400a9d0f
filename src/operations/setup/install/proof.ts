// The steps that show the installation to work.
import type { DoctorResult } from '../../doctor/doctor.js';
import type { DoctorCheck, Finding } from '../../doctor/finding.js';
import type { StatusCheck, StatusResult } from '../../status/report.js';
import { CommandLines } from '../files/command-lines.js';
import { type JobTemplate, PUSH } from '../files/jobs.js';
import { unitName } from '../files/units.js';
import { runAsOwner } from './as-owner.js';
import { failure, type Installation, ownerName, type Step } from './installation.js';
import { hasBackups, readHealth } from './repositories.js';
import { runService } from './systemctl.js';

const ARCHIVING_TRIES = 3;
const DOCTOR: JobTemplate = { command: 'doctor', takesDir: true, options: ['source', 'dbname'] };
/** With these, the archive does not lead from the last backup to the present. */
const CURED_BY_BACKUP: readonly StatusCheck[] = ['wal-gap', 'wal-lost', 'archiving-off', 'other-history'];

/** Comes before the server is touched: it must not be made to wait for a repository that takes nothing. */
export function accessCheck(installation: Installation): Step {
  return {
    text: `Check that ${ownerName(installation)} can log in to the server and write to the repository`,
    async run() {
      const findings = await consultDoctor(installation, 'repository', 'server', 'privileges');
      const problem = findings.find(({ status }) => status === 'problem');
      if (problem) throw failure(problem.message, problem.fix ?? '');
    },
  };
}

export function archivingCheck(installation: Installation, report: (fact: string) => void): Step {
  return {
    text: 'Check that a WAL segment reaches the repository',
    isCheck: true,
    async run() {
      let findings: Finding[] = [];
      // An archiver that has just started, on a busy host or behind a backlog, may need longer than doctor waits.
      for (let tries = 0; tries < ARCHIVING_TRIES; tries++) {
        findings = await consultDoctor(installation, 'repository', 'server', 'archiving');
        if (!findings.some(({ check, status }) => check === 'archiving' && status === 'problem')) break;
      }
      const own = findings.filter(({ check }) => check === 'archiving');
      const doubts = own.filter(({ status }) => status === 'warning');
      const isProven = own.some(({ status }) => status === 'ok');
      const problem = findings.find(({ status }) => status === 'problem') ?? (isProven ? undefined : doubts[0]);
      if (problem) throw failure(`archiving does not work: ${problem.message}`, problem.fix ?? '');
      for (const { message, fix } of doubts) installation.warn(`${message}; ${fix}`);
      report(isProven ? 'WAL archiving works.' : `WAL archiving was not checked: ${own[0]?.message}.`);
    },
  };
}

/** Through the timer's own service, which proves that too, and goes on if this command is interrupted. */
export function backupStep(installation: Installation, isFirst: boolean, report: (fact: string) => void): Step {
  const { cluster, commands, options, signal, warn } = installation;
  const unit = unitName(cluster, 'push', 'service');
  // That service would wait for a standby's timer, which is hours away.
  const wouldWait = commands.settingsOf(PUSH).ifRole === 'prefer-standby';
  const push = async (): Promise<StatusResult> => {
    if (wouldWait) await runAsOwner(installation, new CommandLines(cluster, { ...options, standbyWait: 1 }).of(PUSH));
    else await runService(signal, unit);
    return readHealth(installation);
  };
  return {
    text: isFirst ? 'Take the first backup' : 'Check that the archive joins the last backup, and take one if not',
    ...(isFirst ? { details: wouldWait ? [] : [`\`journalctl -fu ${unit}\` shows its progress`] } : { isCheck: true }),
    async run() {
      let health = isFirst ? await push() : await readHealth(installation);
      if (!isFirst && health.problems.some(({ check }) => CURED_BY_BACKUP.includes(check))) health = await push();
      const [last] = health.repos.flatMap(({ sources }) => sources.flatMap(({ lastBackup }) => lastBackup ?? []));
      if (last && hasBackups(health)) report(`The last backup is ${last.id}.`);
      else report('There is NO BACKUP yet. With --if-role, a server in another role has to take it.');
      // What is pending is told on its own.
      for (const { check, message, hint } of health.problems) {
        if (!isFirst || check !== 'archiving-off') warn(`${message}; ${hint}`);
      }
    },
  };
}

async function consultDoctor(installation: Installation, ...checks: DoctorCheck[]): Promise<Finding[]> {
  const { findings } = await runAsOwner<DoctorResult>(installation, installation.commands.of(DOCTOR));
  // Backups and archiving work without the service, which starts as soon as it is let in.
  const refused = findings.find(({ check, status }) => check === 'streaming' && status === 'warning');
  if (refused && installation.options.stream)
    installation.warn(`wal-stream cannot work yet: ${refused.message}; ${refused.fix}; or go without, by --no-stream`);
  return findings.filter(({ check }) => checks.includes(check));
}
