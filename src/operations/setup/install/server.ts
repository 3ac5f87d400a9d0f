// Gets the running server to take what was written: by a reload, or by a restart where that is allowed.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { readIfPresent } from '../../../common/optional-file.js';
import { realPathOf } from '../../../common/paths.js';
import { procPath } from '../../../linux/kernel-file.js';
import { isOff } from '../../../postgres/config/syntax.js';
import { runningService } from '../../../postgres/server-service.js';
import { runProgram } from '../../../server/programs.js';
import { findPostmaster } from '../../backpressure/cgroups/find-service.js';
import type { Process } from '../../backpressure/cgroups/process-table.js';
import { runsWithout } from '../../status/server-processes.js';
import { environmentFileOf } from '../files/environment.js';
import type { SetupPlan } from '../setup.js';
import { writeHostFile } from './host-files.js';
import { failure, type Installation, type InstallOptions, refusal, type Step } from './installation.js';
import { oneLine, systemctl, unitStates } from './systemctl.js';

const APPEAR_WAIT_MS = 30_000;
const POLL_INTERVAL_MS = 200;
const RESTART_REASONS = ['archive_mode', 'the secrets', 'Delegate=yes'] as const;
type Need = (typeof RESTART_REASONS)[number] | 'reload';

export interface Server {
  readonly postmaster: Process | null;
  /** Its unit is no guess, and is what runs it. */
  readonly isInUnit: boolean;
}

export interface ServerChanges {
  readonly settings: boolean;
  readonly secrets: boolean;
  readonly delegation: boolean;
}

export interface ServerPlan {
  readonly steps: readonly Step[];
  readonly pending: readonly string[];
  /** After the steps. */
  readonly canBackUp: boolean;
  readonly canArchive: boolean;
  /** To call before the first file changes. */
  remember(): Promise<void>;
}

export async function findServer(
  { cluster }: SetupPlan,
  options: InstallOptions,
  signal: AbortSignal,
): Promise<Server> {
  const { name, kind } = cluster.unit;
  const postmaster = await findPostmaster(cluster.dir);
  if (postmaster) return { postmaster, isInUnit: (await runningService(cluster.dir)) === name };
  const isKnown = kind !== 'other' || options.unit !== undefined;
  return { postmaster, isInUnit: isKnown && (await unitStates(signal, [name])).get(name)?.isLoaded === true };
}

export async function planServer(
  installation: Installation,
  server: Server,
  changes: ServerChanges,
): Promise<ServerPlan> {
  const { cluster, options } = installation;
  const { postmaster, isInUnit } = server;
  if (!postmaster) return planStart(installation, isInUnit);

  // The files cannot show what a running server has yet to take from them. This note does, for as long as it runs.
  const note = `/run/direct-backup/${cluster.prefix}`;
  const [identity, ...noted] = (await readIfPresent(note))?.split('\n') ?? [];
  const needs = new Set(identity === postmaster.identity ? (noted as Need[]) : []);
  const lacksArchiver =
    (await runsWithout(cluster.dir, 'archiver')) || isOff(cluster.settings.get('archive_mode') ?? 'off');
  if (lacksArchiver && !options.patroni) needs.add('archive_mode');
  if (changes.secrets) needs.add('the secrets');
  if (changes.delegation) needs.add('Delegate=yes');
  if (changes.settings) needs.add('reload');
  const remember = (): Promise<void> =>
    needs.size > 0 ? writeHostFile(note, [postmaster.identity, ...needs].join('\n')) : rm(note, { force: true });

  const reasons = RESTART_REASONS.filter((reason) => needs.has(reason)).join(' and ');
  if (reasons && options.restart) {
    if (!isInUnit) throw notInUnit(installation, 'restart');
    const text = `RESTART ${cluster.unit.name}, for ${reasons}: this ends every connection`;
    const run = (): Promise<void> =>
      checkConfiguration(installation, postmaster).then(() => bringUp(installation, 'restart'));
    return { steps: [{ text, run }], pending: [], canBackUp: true, canArchive: true, remember };
  }
  if (changes.settings && needs.has('the secrets') && !needs.has('archive_mode') && isInUnit) {
    throw refusal(
      'the server archives already, and gets the secrets only at a restart; until then the new archive_command would fail',
      'add --restart',
    );
  }
  const reload = async (): Promise<void> => {
    if ((await findPostmaster(cluster.dir))?.identity === postmaster.identity) process.kill(postmaster.pid, 'SIGHUP');
    needs.delete('reload');
    await remember();
  };
  const canArchive = !lacksArchiver && !needs.has('archive_mode') && !needs.has('the secrets');
  // A server that is about to be restarted by hand needs no reload, and without its secrets must not have one.
  const steps = needs.has('reload') && canArchive ? [{ text: "Reload the server's settings", run: reload }] : [];
  const canBackUp = cluster.settings.get('wal_level')?.toLowerCase() !== 'minimal';
  const pending = reasons ? [describeRestart(installation, isInUnit, reasons, needs)] : [];
  return { steps, pending, canBackUp, canArchive, remember };
}

function planStart(installation: Installation, isInUnit: boolean): ServerPlan {
  const { cluster, options } = installation;
  const remember = async (): Promise<void> => {};
  if (!options.restart) {
    const how = options.patroni ? 'Start Patroni' : 'Start the server';
    const pending = [`${how}, and repeat this command. Until then there is no check of archiving, and no backup.`];
    return { steps: [], pending, canBackUp: false, canArchive: false, remember };
  }
  if (!isInUnit) throw notInUnit(installation, 'start');
  const steps = [{ text: `START ${cluster.unit.name}`, run: () => bringUp(installation, 'start') }];
  return { steps, pending: [], canBackUp: true, canArchive: true, remember };
}

function describeRestart(
  { cluster, options }: Installation,
  isInUnit: boolean,
  reasons: string,
  needs: Set<Need>,
): string {
  const restart = `\`systemctl restart ${cluster.unit.name}\``;
  if (options.patroni) {
    return `Restart Patroni, for ${reasons}, with ${restart}: one node at a time, and the leader after a switchover.`;
  }
  const variables =
    needs.has('the secrets') && cluster.unit.kind !== 'debian'
      ? ` with the variables in ${environmentFileOf(cluster)}`
      : '';
  const how = isInUnit
    ? `Repeat this command with --restart, or run ${restart} and then repeat it.`
    : `Restart it${variables}, and repeat this command.`;
  return `${needs.has('archive_mode') ? 'WAL IS NOT ARCHIVED YET. ' : ''}The server needs a restart, for ${reasons}. ${how}`;
}

function notInUnit({ cluster }: Installation, verb: string): Error {
  return refusal(
    `cannot ${verb} the server, since ${cluster.unit.name} is not known to run it`,
    `name its service with --unit, or leave out --restart and ${verb} it yourself`,
  );
}

// Someone's mistake may have waited in the files since the last start, and would now keep the server down.
async function checkConfiguration({ cluster, signal }: Installation, { pid }: Process): Promise<void> {
  const started = /^[^"\n]+?(?= "|$)/m.exec((await readIfPresent(join(cluster.dir, 'postmaster.opts'))) ?? '')?.[0];
  const program = (await realPathOf(procPath(`${pid}/exe`))) ?? started ?? 'postgres';
  const words = ['-D', cluster.dir, '-c', `config_file=${cluster.configFile}`, '-C', 'archive_mode'];
  const { ok, output } = await runProgram(program, words, {
    owner: { uid: cluster.owner.uid, gid: cluster.owner.gid },
    signal,
  });
  if (ok) return;
  throw failure(
    `the server was not restarted, because it would not start again: ${oneLine(output)}`,
    'correct its settings',
  );
}

// Debian's unit succeeds whether or not the server starts, and others return before it is ready.
async function bringUp({ cluster, signal }: Installation, verb: 'start' | 'restart'): Promise<void> {
  // A unit can stay active after its server was stopped behind its back.
  await systemctl(signal, 'restart', cluster.unit.name);
  for (let seenAtMs = performance.now(); performance.now() - seenAtMs < APPEAR_WAIT_MS; ) {
    if (await findPostmaster(cluster.dir)) {
      if (/^(ready|standby) *$/m.test((await readIfPresent(join(cluster.dir, 'postmaster.pid'))) ?? '')) return;
      seenAtMs = performance.now();
    }
    await sleep(POLL_INTERVAL_MS, undefined, { signal });
  }
  throw failure(
    `THE SERVER IS DOWN after the ${verb} of ${cluster.unit.name}`,
    `see its log, and \`journalctl -u ${cluster.unit.name}\``,
  );
}
