import { rm } from 'node:fs/promises';
import { exists, readIfPresent } from '../../../common/optional-file.js';
import { flagsOf } from '../files/flags.js';
import { PRUNE, WAL_STREAM } from '../files/jobs.js';
import { isAsWritten } from '../files/setup-file.js';
import { dropInName, timedJobs, unitFiles, unitName, unitPath } from '../files/units.js';
import { RETENTION_OPTIONS } from '../option-names.js';
import { fileStep, saveEdited, together } from './host-files.js';
import type { Installation, Step } from './installation.js';
import { startStream, stopStream } from './stream.js';
import { systemctl, unitStates } from './systemctl.js';

export interface Units {
  /** Those that put the files in place. */
  readonly steps: readonly Step[];
  /** Those that set them going, once there is a backup. */
  readonly lastSteps: readonly Step[];
  readonly addsDelegation: boolean;
  /** The prune timer is new, or its command is. */
  readonly prunesAnew: boolean;
  readonly keepsPush: boolean;
}

export async function planUnits(
  installation: Installation,
  wanted: {
    readonly backpressure: boolean;
    readonly stream: boolean;
    readonly dropIn: boolean;
    readonly hasNewSecrets: boolean;
  },
): Promise<Units> {
  const { cluster, commands, given, signal } = installation;
  const { backpressure, stream } = wanted;
  const streamer = unitName(cluster, WAL_STREAM.command, 'service');
  const daemon = unitName(cluster, 'backpressure', 'service');
  const dropIn = dropInName(cluster);
  const files = unitFiles(cluster, commands, { given, backpressure, stream }).filter(
    ({ name }) => name !== dropIn || wanted.dropIn,
  );
  const writes = new Map<string, Step | null>();
  for (const { name, content } of files)
    writes.set(name, await fileStep(installation, { path: unitPath(name), content }));
  const states = await unitStates(signal, [
    cluster.unit.name,
    ...[...writes.keys()].filter((name) => !/@\.|\//.test(name)),
  ]);

  const removals = backpressure
    ? []
    : [await removal(installation, daemon), writes.has(dropIn) ? null : await removal(installation, dropIn)];
  const stop = { text: `stop ${daemon}`, run: () => systemctl(signal, 'disable', '--now', daemon) };
  const streamRemoval = stream ? null : await removal(installation, streamer);
  const changes = [
    ...together('Remove the wal-stream service', streamRemoval ? [...stopStream(installation), streamRemoval] : []),
    ...together('Remove the backpressure service', removals[0] ? [stop, ...removals] : removals),
    ...together('Write the systemd units', [...writes.values()]),
  ];
  const isStale = changes.length > 0 || [...states.values()].some((state) => state.isStale);
  const reload = { text: 'Have systemd read its units again', run: () => systemctl(signal, 'daemon-reload') };

  // They are enabled together, so one that is off beside others was turned off on purpose.
  const timers = timedJobs(commands).map((job) => ({ job, name: unitName(cluster, job.command, 'timer') }));
  const wereEnabled = timers.some(({ name }) => states.get(name)?.isEnabled);
  const due: typeof timers = [];
  for (const timer of timers) {
    const { isEnabled, isActive } = states.get(timer.name) ?? {};
    if (wereEnabled && !isEnabled && (await exists(unitPath(timer.name)))) {
      installation.warn(`${timer.name} is disabled, and stays so; \`systemctl enable --now ${timer.name}\` starts it`);
    } else if (!isEnabled || !isActive) due.push(timer);
  }
  const rules = flagsOf(commands.settingsOf(PRUNE), RETENTION_OPTIONS);
  const startTimers: Step = {
    text: 'Start the timers',
    details: due.map(({ job }) => [job.command.padEnd(7), job.calendar, ...(job === PRUNE ? rules : [])].join(' ')),
    run: () => systemctl(signal, 'enable', '--now', ...due.map(({ name }) => name)),
  };
  const { isEnabled, isActive } = states.get(daemon) ?? {};
  const startDaemon: Step = {
    text: 'Start the backpressure service',
    run: () => systemctl(signal, 'enable', daemon).then(() => systemctl(signal, 'restart', daemon)),
  };
  const hasChanged = Boolean(writes.get(streamer)) || wanted.hasNewSecrets;
  const circumstances = { state: states.get(streamer), hasChanged, wasInstalled: wereEnabled };
  return {
    steps: [...changes, ...(isStale ? [reload] : [])],
    lastSteps: [
      ...(stream ? await startStream(installation, circumstances) : []),
      ...(due.length > 0 ? [startTimers] : []),
      ...(backpressure && (writes.get(daemon) || !isEnabled || !isActive) ? [startDaemon] : []),
    ],
    addsDelegation: backpressure && !(await readIfPresent(unitPath(dropIn)))?.includes('\nDelegate=yes\n'),
    prunesAnew:
      due.some(({ job }) => job === PRUNE) || Boolean(writes.get(unitName(cluster, PRUNE.command, 'service'))),
    keepsPush: !writes.get(unitName(cluster, 'push', 'service')),
  };
}

async function removal(installation: Installation, name: string): Promise<Step | null> {
  const path = unitPath(name);
  const old = await readIfPresent(path);
  if (old === null) return null;
  if (isAsWritten(old)) return { text: path, run: () => rm(path) };
  const save = saveEdited(installation, path, old);
  return { text: `${path}, ${save.text}`, run: () => save.run().then(() => rm(path)) };
}
