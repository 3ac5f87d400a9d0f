import { dirname, join } from 'node:path';
import { shellWord } from '../../common/text.js';
import { ENVIRONMENT_FILE } from '../../postgres/config/debian-cluster.js';
import { credentialsLacked } from '../../storage/variables.js';
import type { InstalledCluster } from './cluster.js';
import type { CommandLines } from './files/command-lines.js';
import { environmentFileOf, loginFileOf, loginNames, secretNames } from './files/environment.js';
import { INIT, PRUNE } from './files/jobs.js';
import { INCLUDED_NAME, shellLine } from './files/server-settings.js';
import type { SetupFile } from './files/setup-file.js';
import { timedJobs, unitName } from './files/units.js';
import type { SetupOptions } from './setup-options.js';

const SUGGESTED_OUTPUT = 'direct-backup-setup';

/** One thing that `setup` leaves for the operator to do. */
export interface SetupStep {
  readonly text: string;
  /** Lines for root's shell. */
  readonly commands: readonly string[];
}

interface Plan {
  readonly cluster: InstalledCluster;
  readonly commands: CommandLines;
  readonly options: SetupOptions;
  readonly server: SetupFile;
  readonly units: readonly SetupFile[];
  /** Absolute. */
  readonly output: string | null;
}

/** In an order in which WAL never waits for a repository, and nothing is pruned unseen. */
export function installSteps(plan: Plan): SetupStep[] {
  const { cluster, commands, options, units, output } = plan;
  const { fallbackRepository } = commands;
  const from = ({ name }: SetupFile): string => join(output ?? SUGGESTED_OUTPUT, name);
  const asOwner = (words: readonly string[]): string => shellLine([...becomeOwner(cluster), ...words]);
  const timers = timedJobs(commands).map(({ command }) => unitName(cluster, command, 'timer'));
  return [
    ...(output === null ? [step(`Write these files: run setup again with --output ${SUGGESTED_OUTPUT}.`)] : []),
    ...secretSteps(plan),
    step(
      "Make the repository as the cluster's owner, who must be able to write there. If it exists, this only opens it.",
      ...(fallbackRepository === null ? [] : [asOwner(['mkdir', '-p', dirname(fallbackRepository)])]),
      asOwner(commands.of(INIT)),
    ),
    step(
      'Install the units.',
      ...units.map((unit) => shellLine(['install', '-D', '-m', '644', from(unit), unit.path ?? ''])),
      'systemctl daemon-reload',
    ),
    ...serverSteps(plan, from(plan.server)),
    ...(options.stream === false
      ? []
      : [
          step(
            'Start wal-stream. It needs a role with REPLICATION and a replication line in pg_hba.conf; doctor says what to add.',
            `systemctl enable --now ${unitName(cluster, 'wal-stream', 'service')}`,
          ),
        ]),
    step(
      'If writers are to be slowed before WAL fills the disk, start backpressure.',
      `systemctl enable --now ${unitName(cluster, 'backpressure', 'service')}`,
    ),
    step(
      `Take the first backup${commands.canRun(PRUNE) ? ', and see what prune would delete' : ''}.`,
      `systemctl start ${unitName(cluster, 'push', 'service')}`,
      ...(commands.canRun(PRUNE) ? [asOwner([...commands.of(PRUNE), '--dry-run'])] : []),
    ),
    step('If that is what you want, start the timers.', `systemctl enable --now ${timers.join(' ')}`),
  ];
}

function secretSteps({ cluster, commands, options }: Plan): SetupStep[] {
  const urls = commands.urlsOf();
  const secrets = secretNames(urls, options);
  const namesByFile = { [environmentFileOf(cluster)]: secrets, [loginFileOf(cluster)]: loginNames() };
  const steps = credentialsLacked(urls).map((credentials) => step(`Give the cluster's owner ${credentials}.`));
  for (const [file, names] of Object.entries(namesByFile)) {
    if (names.length === 0) continue;
    const text = `Put ${names.join(', ')} into ${file} as NAME=value lines, and keep them set in this shell.`;
    steps.push(step(text, `mkdir -p ${dirname(file)}`, `touch ${file}`, `chmod 600 ${file}`));
  }
  if (secrets.length > 0 && cluster.unit.kind === 'debian') {
    const own = join(dirname(cluster.configFile), ENVIRONMENT_FILE);
    const text = `Debian gives the server only the variables in ${own}, so put ${secrets.join(', ')} there too, as NAME = 'value'.`;
    steps.push(step(text, shellLine(['chmod', '600', own])));
  }
  return steps;
}

function serverSteps({ cluster, server }: Plan, source: string): SetupStep[] {
  const restart = shellLine(['systemctl', 'restart', cluster.unit.name]);
  if (server.path === null) {
    return [
      step(`Merge ${source} into Patroni's configuration file. Do this, and the other steps, on every node.`),
      step(
        cluster.systemId === null
          ? 'Start Patroni.'
          : 'Restart Patroni, for archive_mode and Delegate=yes: one node at a time, and the leader after a switchover.',
        restart,
      ),
    ];
  }
  const include = shellWord(`include '${INCLUDED_NAME}'`);
  const main = shellWord(cluster.configFile);
  const { uid, gid } = cluster.owner;
  return [
    step(
      'Add the settings to the server.',
      shellLine(['install', '-m', '644', '-o', String(uid), '-g', String(gid), source, server.path]),
      `grep -qxF ${include} ${main} || printf '\\n%s\\n' ${include} >>${main}`,
    ),
    step('Restart the server, for archive_mode and Delegate=yes. This ends its connections.', restart),
  ];
}

function becomeOwner({ owner: { name, uid, gid } }: InstalledCluster): string[] {
  if (name !== null) return ['runuser', '-u', name, '--'];
  return ['setpriv', '--reuid', String(uid), '--regid', String(gid), '--clear-groups'];
}

function step(text: string, ...commands: string[]): SetupStep {
  return { text, commands };
}
