import { redactSecrets } from '../../../common/errors.js';
import type { Finding } from '../../../operations/doctor/finding.js';
import type { Command } from '../../command.js';
import { SOURCE_OPTIONS, TUNING_OPTIONS } from '../../options/options.js';
import { formatCount, formatTable } from '../../output/format.js';

export const doctorCommand: Command = {
  name: 'doctor',
  summary: 'check this host, cluster and repository, and say how to mend them',
  description:
    'Check the device and direct I/O, which limits the kernel would keep, the server and its settings, each ' +
    'repository, and that WAL arrives there. Each finding comes with its fix; a problem makes it exit 3. It stores ' +
    'and removes one small object in each repository, and makes a primary that archives finish its WAL segment. ' +
    'Run it as the user, and with the options, of your backups.',
  arguments: [{ name: 'DIR', help: 'the data directory, or any other directory' }],
  options: [...SOURCE_OPTIONS, 'dbname', ...TUNING_OPTIONS, 'timeout'],
  examples: ['doctor /pg/data --repo s3://backups/main', 'doctor /pg/data --repo /mnt/backups --json'],
  async run([dir = ''], { repo, ...settings }, job) {
    const { doctor } = await import('../../../operations/doctor/doctor.js');
    const result = await doctor({ ...settings, ...job, dir, repos: repo });
    const findings = result.findings.map(({ message, fix, ...finding }) => ({
      ...finding,
      message: redactSecrets(message),
      fix: fix && redactSecrets(fix),
    }));
    const lines = describeFindings(findings);
    return { result: { ...result, findings }, lines, warnings: result.warnings, isSummary: true, damaged: !result.ok };
  },
};

function describeFindings(findings: readonly Finding[]): string[] {
  const rows = findings.flatMap(({ check, status, message, fix }) => [
    [status === 'problem' ? 'PROBLEM' : status, check, message],
    ...(fix === null ? [] : [['', '', `fix: ${fix}`]]),
  ]);
  const count = (wanted: Finding['status']): number => findings.filter(({ status }) => status === wanted).length;
  const faults = `${formatCount(count('problem'), 'problem')}, ${formatCount(count('warning'), 'warning')}`;
  return [...formatTable(rows), '', `${faults}, ${count('skipped')} skipped, ${count('ok')} ok`];
}
