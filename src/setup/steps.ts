import { dirname, join } from 'node:path';
import { shellWord } from '../io/shell-word.js';
import type { CommandLines } from './command-lines.js';
import { environmentFileOf, loginNames, secretNames, usesS3 } from './environment.js';
import { INIT, PRUNE, TIMED_JOBS } from './jobs.js';
import { INCLUDED_NAME, shellLine } from './server-settings.js';
import type { SetupFile } from './setup-file.js';
import type { SetupOptions } from './setup-options.js';
import type { Site } from './site.js';
import { unitName } from './units.js';

const SUGGESTED_OUTPUT = 'direct-backup-setup';

/** One thing that `setup` leaves for the operator to do. */
export interface SetupStep {
  readonly text: string;
  /** Lines for root's shell. */
  readonly commands: readonly string[];
}

interface Plan {
  readonly site: Site;
  readonly commands: CommandLines;
  readonly options: SetupOptions;
  readonly server: SetupFile;
  readonly units: readonly SetupFile[];
  /** Absolute. */
  readonly output: string | null;
}

/** In an order in which WAL never waits for a repository, and nothing is pruned unseen. */
export function installSteps(plan: Plan): SetupStep[] {
  const { site, commands, units, output } = plan;
  const { fallbackRepository } = commands;
  const from = ({ name }: SetupFile): string => join(output ?? SUGGESTED_OUTPUT, name);
  const asOwner = (words: readonly string[]): string => shellLine([...becomeOwner(site), ...words]);
  const timers = TIMED_JOBS.map(({ command }) => unitName(site, command, 'timer'));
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
    step(
      'Start backpressure, take the first backup, and see what prune would delete.',
      `systemctl enable --now ${unitName(site, 'backpressure', 'service')}`,
      `systemctl start ${unitName(site, 'push', 'service')}`,
      asOwner([...commands.of(PRUNE), '--dry-run']),
    ),
    step('If that is what you want, start the timers.', `systemctl enable --now ${timers.join(' ')}`),
  ];
}

function secretSteps({ site, commands, options }: Plan): SetupStep[] {
  const urls = commands.urlsOf();
  const secrets = secretNames(urls, options);
  const names = [...secrets, ...loginNames()];
  const file = environmentFileOf(site);
  const steps: SetupStep[] = [];
  if (usesS3(urls) && !secrets.includes('AWS_ACCESS_KEY_ID')) {
    steps.push(
      step("Give the cluster's owner credentials for the bucket: its ~/.aws/credentials, or an instance role."),
    );
  }
  if (names.length > 0) {
    const text = `Put ${names.join(', ')} into ${file} as NAME=value lines, and keep them set in this shell.`;
    steps.push(step(text, `mkdir -p ${dirname(file)}`, `touch ${file}`, `chmod 600 ${file}`));
  }
  if (secrets.length > 0 && site.unit.kind === 'debian') {
    const own = join(dirname(site.configFile), 'environment');
    const text = `Debian gives the server only the variables in ${own}, so put ${secrets.join(', ')} there too, as NAME = 'value'.`;
    steps.push(step(text, shellLine(['chmod', '600', own])));
  }
  return steps;
}

function serverSteps({ site, server }: Plan, source: string): SetupStep[] {
  const restart = shellLine(['systemctl', 'restart', site.unit.name]);
  if (server.path === null) {
    return [
      step(`Merge ${source} into Patroni's configuration file. Do this, and the other steps, on every node.`),
      step(
        'Restart Patroni, for archive_mode and Delegate=yes: one node at a time, and the leader after a switchover.',
        restart,
      ),
    ];
  }
  const include = shellWord(`include '${INCLUDED_NAME}'`);
  const main = shellWord(site.configFile);
  const { uid, gid } = site.owner;
  return [
    step(
      'Add the settings to the server.',
      shellLine(['install', '-m', '644', '-o', String(uid), '-g', String(gid), source, server.path]),
      `grep -qxF ${include} ${main} || printf '\\n%s\\n' ${include} >>${main}`,
    ),
    step('Restart the server, for archive_mode and Delegate=yes. This ends its connections.', restart),
  ];
}

function becomeOwner({ owner: { name, uid, gid } }: Site): string[] {
  if (name !== null) return ['runuser', '-u', name, '--'];
  return ['setpriv', '--reuid', String(uid), '--regid', String(gid), '--clear-groups'];
}

function step(text: string, ...commands: string[]): SetupStep {
  return { text, commands };
}
