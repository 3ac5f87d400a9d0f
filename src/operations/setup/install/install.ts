import { dirname, join } from 'node:path';
import { BackupError, toBackupError } from '../../../common/errors.js';
import { exists, readIfPresent } from '../../../common/optional-file.js';
import type { JobOptions } from '../../../common/progress.js';
import { hasSystemd } from '../../../linux/cgroups/systemd.js';
import { SAVED_SETTINGS_DIRECTORY } from '../../../postgres/file-classes.js';
import { PATRONI_FILE } from '../../restore/cluster/under-patroni.js';
import { cautions } from '../cautions.js';
import { PRUNE } from '../files/jobs.js';
import { unitName, unitPath } from '../files/units.js';
import { declinesStream, forgottenNames, givenNames } from '../given.js';
import { BACKPRESSURE_OPTIONS, flagName } from '../option-names.js';
import { planSetup, type SetupPlan } from '../setup.js';
import { type Installation, type InstallOptions, refusal, type Step } from './installation.js';
import { accessCheck, archivingCheck, backupStep } from './proof.js';
import { planRepositories, previewPrune } from './repositories.js';
import { planSecrets } from './secret-files.js';
import { findServer, planServer } from './server.js';
import { planPatroniFile, planSettings } from './settings.js';
import { planUnits } from './units.js';

/** What `setup --install` would do on this host. */
export interface InstallPlan {
  readonly dir: string;
  /** The systemd service that runs the server. */
  readonly unit: string;
  readonly steps: readonly Omit<Step, 'run'>[];
  /** What is left for the administrator after the steps. */
  readonly pending: readonly string[];
  /** Takes the steps in order, and returns what its checks found. */
  apply(onStep: (text: string) => void): Promise<string[]>;
}

/** Compares the host with what `setup` gives. It changes nothing, and refuses now whatever it can foresee. */
export async function planInstall(options: InstallOptions, job: JobOptions): Promise<InstallPlan> {
  const { signal = new AbortController().signal, onWarning: warn = () => {} } = job;
  checkHost();
  const plan = await planSetup(options, warn);
  const { cluster, commands, settings, server: settingsFile } = plan;
  await checkPatroni(plan, options);
  const pushPath = unitPath(unitName(cluster, 'push', 'service'));
  const installedPush = await readIfPresent(pushPath);
  const backpressure = options.backpressure ?? (await exists(unitPath(unitName(cluster, 'backpressure', 'service'))));
  // On a new host, a restored cluster has the units of its old one.
  const lastPath = installedPush === null ? join(cluster.dir, SAVED_SETTINGS_DIRECTORY, pushPath) : pushPath;
  const stream = options.stream ?? !declinesStream((await readIfPresent(lastPath)) ?? '');
  await checkGiven(plan, { ...options, backpressure }, lastPath, warn);
  const server = await findServer(plan, options, signal);
  const hasUnit = server.isInUnit || cluster.unit.kind === 'debian' || options.unit !== undefined;
  if (backpressure && !hasUnit) {
    throw refusal('backpressure needs the service that runs the server, and none was found', 'name it with --unit');
  }

  const secrets = await planSecrets(plan, options);
  const settled = { ...options, stream };
  const given = givenNames(settled, commands);
  const installation: Installation = { ...plan, given, options: settled, variables: secrets.variables, signal, warn };
  const patroni = settingsFile.path === null ? await planPatroniFile(installation) : null;
  const settingSteps = settingsFile.path === null ? [] : await planSettings(installation, settingsFile.path);
  const units = await planUnits(installation, {
    backpressure,
    stream,
    dropIn: hasUnit,
    hasNewSecrets: secrets.steps.length > 0,
  });
  const serverPlan = await planServer(installation, server, {
    settings: settingSteps.length > 0,
    secrets: secrets.areNewToServer,
    delegation: units.addsDelegation,
  });
  const repositories = await planRepositories(
    installation,
    (url) => units.keepsPush || (installedPush ?? '').split(/[\s"]/).includes(url),
  );
  if (repositories.exist && units.prunesAnew && commands.canRun(PRUNE)) await previewPrune(installation);
  for (const caution of cautions(cluster, commands, settings, options, backpressure)) warn(caution);

  const unmerged = patroni?.pending ?? [];
  const canArchive = serverPlan.canArchive && unmerged.length === 0;
  const facts: string[] = [];
  const report = (fact: string): void => void facts.push(fact);
  const writes = [...secrets.steps, ...(patroni?.steps ?? settingSteps), ...units.steps];
  const isFirst = !repositories.haveBackups;
  const steps: Step[] = [
    ...repositories.steps,
    ...(server.postmaster && secrets.steps.length + settingSteps.length > 0 ? [accessCheck(installation)] : []),
    ...writes.map((step) => ({ ...step, run: () => serverPlan.remember().then(step.run) })),
    ...serverPlan.steps,
    ...(canArchive ? [archivingCheck(installation, report)] : []),
    ...(serverPlan.canBackUp && (isFirst || canArchive) ? [backupStep(installation, isFirst, report)] : []),
    ...units.lastSteps,
  ];
  return {
    dir: cluster.dir,
    unit: cluster.unit.name,
    steps: steps.map(({ run: _, ...shown }) => shown),
    pending: [...unmerged, ...serverPlan.pending],
    apply: (onStep) => takeSteps(steps, onStep, signal).then(() => facts),
  };
}

async function takeSteps(steps: readonly Step[], onStep: (text: string) => void, signal: AbortSignal): Promise<void> {
  for (const [index, step] of steps.entries()) {
    try {
      signal.throwIfAborted();
      onStep(`${index + 1}/${steps.length} ${step.text}`);
      await step.run();
    } catch (thrown) {
      const { code, message, hint, cause } = toBackupError(thrown, signal);
      const rest = `it stopped at step ${index + 1} of ${steps.length}, and the same command does what is left`;
      throw new BackupError(code, message, { hint: code === 'ABORTED' ? rest : `${hint}; ${rest}`, cause });
    }
  }
}

function checkHost(): void {
  if (!hasSystemd()) {
    throw refusal(
      '--install needs systemd, which does not run here',
      'install by hand: leave out --install, and any --dry-run, --yes, --restart, --force or --backpressure, and setup prints the settings and the steps; give the commands of its units to cron or another scheduler',
    );
  }
  if (process.geteuid?.() !== 0) {
    throw refusal(
      '--install needs root',
      'run it with `sudo -E`, which keeps the credentials in your environment',
      'PERMISSION_DENIED',
    );
  }
}

async function checkPatroni({ cluster }: SetupPlan, { patroni, restart }: InstallOptions): Promise<void> {
  if (patroni && restart) {
    throw refusal(
      '--restart could cause a failover under Patroni',
      'leave it out, and restart one node at a time yourself',
    );
  }
  const isPatronis = cluster.unit.kind === 'patroni' || (await exists(join(cluster.dir, PATRONI_FILE)));
  if (!patroni && isPatronis) {
    throw refusal(
      'Patroni seems to run this cluster, and would undo the settings',
      'add --patroni; if it no longer does, remove patroni.dynamic.json from the data directory',
    );
  }
}

async function checkGiven(
  { given }: SetupPlan,
  options: InstallOptions,
  pushPath: string,
  warn: Installation['warn'],
): Promise<void> {
  const unused = options.backpressure ? [] : BACKPRESSURE_OPTIONS.map(flagName);
  const stray = given.find((name) => unused.includes(name));
  if (stray)
    throw refusal(`${stray} is for the backpressure service, which is installed only on request`, 'add --backpressure');
  const forgotten = forgottenNames((await readIfPresent(pushPath)) ?? '', given, options).filter(
    (name) => !unused.includes(name),
  );
  if (forgotten.length === 0) return;
  const message = `this cluster was set up with ${forgotten.join(', ')}, which this run lacks`;
  if (options.force) warn(message);
  else
    throw refusal(
      message,
      `give the same again, as in the units in ${dirname(pushPath)}, or add --force to go without`,
    );
}
