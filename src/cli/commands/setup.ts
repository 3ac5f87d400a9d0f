import type { SetupResult } from '../../index.js';
import type { Command } from '../command.js';
import { BACKPRESSURE_OPTIONS, RETENTION_OPTIONS } from '../options.js';
import { pushCommand } from './push.js';

export const setupCommand: Command = {
  name: 'setup',
  summary: "write the server's settings and the systemd units for a cluster",
  description:
    'Print the postgresql.conf lines that archive WAL, the systemd timers for push, prune, verify and drill, the ' +
    'backpressure service and the drop-in that it needs, and the commands that install them. It installs nothing ' +
    'itself and writes no secret. Its options go into the commands that take them; what the configuration file ' +
    'says is left to that file.',
  arguments: [{ name: 'DIR', help: 'the data directory' }],
  options: [
    'output',
    'patroni',
    'unit',
    // --full belongs to one run, and the push's own unit does the work of --confine.
    ...pushCommand.options.filter((name) => name !== 'full' && name !== 'confine'),
    ...RETENTION_OPTIONS,
    ...BACKPRESSURE_OPTIONS,
  ],
  defaults: {
    checkpoint: 'spread',
    timeout: '6h',
    ifRole: 'primary with --patroni',
    keepWithin: 'with no rule at all, 35d, with --keep-monthly 12 and --keep-wal 35d',
  },
  examples: [
    'setup /pg/data --repo s3://backups/main',
    'setup /pg/data --repo s3://backups/main --keep-within 14d --baseline 500MB/s --output units',
    'setup /pg/data --repo s3://backups/main --patroni',
  ],
  async run([dir = ''], { patroni, unit }, _job, _note, origins) {
    const { splitForSetup } = await import('../config/setup-configuration.js');
    const { own, configuration } = splitForSetup(origins);
    const { setup } = await import('../../index.js');
    const result = await setup({ ...own, dir, patroni, unit, configuration });
    return { result, lines: [...describeFiles(result), ...describeSteps(result)], warnings: result.warnings };
  },
};

function describeFiles({ files, output }: SetupResult): string[] {
  if (output !== null) return [`Wrote into ${output}:`, ...files.map(({ name }) => `  ${name}`), ''];
  return files.flatMap(({ name, path, content }) => [`==> ${path ?? name} <==`, ...content.split('\n')]);
}

function describeSteps({ steps }: SetupResult): string[] {
  return [
    'Nothing is installed yet. As root:',
    ...steps.flatMap(({ text, commands }, i) => ['', `${i + 1}. ${text}`, ...commands.map((line) => `     ${line}`)]),
  ];
}
