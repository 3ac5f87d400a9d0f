import { usageError } from '../../../common/errors.js';
import type { SetupResult } from '../../../index.js';
import type { Command } from '../../command.js';
import { BACKPRESSURE_OPTIONS, flagName, RETENTION_OPTIONS } from '../../options/options.js';
import { targetTime } from '../../options/time/parse-time.js';
import { columnsOf, wrap } from '../../output/wrap.js';
import { pushCommand } from './push.js';

const INSTALL_OPTIONS = ['yes', 'dryRun', 'restart', 'backpressure', 'force'] as const;

export const setupCommand: Command = {
  name: 'setup',
  summary: "install or print a cluster's archiving settings and timers",
  description:
    'With --install, as root: show what would change, ask, and then create the repository, set the server to archive ' +
    'WAL, check that it does, take the first backup, and start the wal-stream service and systemd timers for push, ' +
    'prune, verify, drill and status. A repeat does only what is left. Without --install, print those settings and units and the commands ' +
    'that install them. Its options go into the commands that take them; what the configuration file says is left ' +
    'to that file.',
  arguments: [{ name: 'DIR', help: 'the data directory' }],
  options: [
    'install',
    ...INSTALL_OPTIONS,
    'output',
    'patroni',
    'cloneFrom',
    'toTime',
    'walDir',
    'unit',
    'stream',
    // --full belongs to one run, and the push's own unit does the work of --confine.
    ...pushCommand.options.filter((name) => name !== 'full' && name !== 'confine'),
    ...RETENTION_OPTIONS,
    ...BACKPRESSURE_OPTIONS,
  ],
  defaults: {
    checkpoint: 'spread',
    timeout: '6h',
    ifRole: 'primary with --patroni',
    standbyWait: '35m with prefer-standby',
    keepWithin: 'with no rule at all, 35d, with --keep-monthly 12 and --keep-wal 35d',
  },
  examples: [
    'setup /pg/data --repo s3://backups/main --keep-within 14d --install --restart',
    'setup /pg/data --repo s3://backups/main',
    'setup /pg/data --repo s3://backups/main --keep-within 14d --baseline 500MB/s --output units',
    'setup /pg/data --repo s3://backups/main --patroni',
    "setup /pg/data --repo s3://backups/main --patroni --clone-from main --source staging --to-time '2026-10-18 02:30+00'",
  ],
  async run([dir = ''], { patroni, unit, stream, walDir, backpressure, toTime: typedTime }, job, note, origins) {
    const { splitForSetup } = await import('../../config/apply-config.js');
    const { own, configuration } = splitForSetup(origins);
    const { install, yes, dryRun, restart, force, backpressure: _, repo, ...carried } = own;
    const toTime = targetTime(typedTime, note);
    const options = { ...carried, repos: repo, dir, patroni, unit, stream, walDir, toTime, configuration };
    if (install) {
      if (origins.flags.output) throw usageError('--install writes each file in its place', 'leave out --output');
      const { installWithConsent } = await import('./setup-install.js');
      return installWithConsent({ ...options, restart, force, backpressure }, { yes, dryRun }, job, note);
    }
    const stray = INSTALL_OPTIONS.find((name) => origins.flags[name] !== undefined);
    if (stray) throw usageError(`${flagName(stray)} goes with --install`, 'add --install, or leave it out');
    const { setup } = await import('../../../index.js');
    const result = await setup(options);
    const lines = [...describeFiles(result), ...describeSteps(result)];
    return { result, lines, verbatim: true, warnings: result.warnings };
  },
};

function describeFiles({ files, output }: SetupResult): string[] {
  if (output !== null) return [`Wrote into ${output}:`, ...files.map(({ name }) => `  ${name}`), ''];
  return files.flatMap(({ name, path, content }) => [`==> ${path ?? name} <==`, ...content.split('\n')]);
}

function describeSteps({ steps }: SetupResult): string[] {
  const columns = columnsOf(process.stdout, process.env);
  return [
    'Nothing is installed yet. Add --install, or do this as root:',
    ...steps.flatMap(({ text, commands }, i) => [
      '',
      ...wrap(`${i + 1}. ${text}`, columns),
      ...commands.map((line) => `     ${line}`),
    ]),
  ];
}
