import { toBackupError } from '../errors.js';
import type { Limit } from '../host/cgroup-limits.js';
import { type ConfineOptions, confine } from '../host/confine.js';
import { startTimeout } from '../pipeline/timeout.js';
import type { JobOptions } from '../progress.js';
import type { Outcome } from './command.js';
import { formatBytes, formatDuration } from './format.js';
import { type ConfinedCommand, planConfinement } from './plan-confinement.js';
import { formatTable } from './table.js';

/** Few hosts can give these, and nobody asked for them by name, so their absence is no warning. */
const OFTEN_ABSENT = ['IOWeight', 'IOSchedulingClass'];

/** Runs a command with this process inside a transient unit, and adds to its outcome what held there. */
export async function runConfined(
  command: ConfinedCommand,
  job: JobOptions,
  run: () => Promise<Outcome>,
): Promise<Outcome> {
  const plan = await planConfinement(command);
  const { unit, manager, limits, finish } = await confine({ ...plan, signal: job.signal }).catch((error: unknown) => {
    throw toBackupError(error, job.signal);
  });
  const gaps = limits
    .filter(({ name, inForce }) => !inForce && !OFTEN_ABSENT.includes(name))
    .map((limit) => `${titleOf(limit)} is not in force: ${limit.note}`);
  for (const gap of gaps) job.onWarning?.(gap);

  const outcome = await untilTheKill(run(), plan);
  const peak = finish();
  const warnings = [...gaps, ...(outcome.warnings ?? [])];
  const confinement = { unit, manager, limits, memoryPeak: peak };
  const rows = limits.map((limit) => [titleOf(limit), describeLimit(limit)]);
  if (peak) rows.push(['peak memory', `${formatBytes(peak.bytes)}, from ${peak.from}`]);
  return {
    ...outcome,
    result: { ...outcome.result, warnings, confinement },
    lines: [...outcome.lines, '', `Confined in ${unit} (${manager})`, ...formatTable(rows).map((row) => `  ${row}`)],
    warnings,
  };
}

/** A job that is stuck in its clean-up still gets to report, which after systemd's SIGKILL it could not. */
function untilTheKill(running: Promise<Outcome>, { runtimeMaxSeconds, stopSeconds }: ConfineOptions): Promise<Outcome> {
  if (runtimeMaxSeconds === undefined) return running;
  return new Promise((resolve, reject) => {
    const hint = 'it could not clean up either; check the disk and the repository, and run it again';
    const afterMs = (runtimeMaxSeconds + stopSeconds / 2) * 1000;
    running.then(resolve, reject).finally(startTimeout(afterMs, { startedAtMs: performance.now(), hint }, reject));
  });
}

function titleOf({ name, device }: Limit): string {
  return device === undefined ? name : `${name} on ${device}`;
}

function describeLimit({ name, inForce, value, note }: Limit): string {
  if (!inForce) return `not in force: ${note}`;
  const spelled: Record<string, string> = {
    MemoryHigh: formatBytes(Number(value)),
    IOReadBandwidthMax: `${formatBytes(Number(value))}/s`,
    IOReadIOPSMax: `${value} requests/s, as the kernel splits the reads`,
    RuntimeMaxSec: formatDuration(Number(value)),
  };
  return `${spelled[name] ?? value}${note ? `, ${note}` : ''}`;
}
