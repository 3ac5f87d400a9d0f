import { appendFileSync } from 'node:fs';
import { fileError, usageError } from '../../../common/errors.js';
import type { BackpressureReport } from '../../../index.js';
import type { Command } from '../../command.js';
import { BACKPRESSURE_OPTIONS } from '../../options/options.js';
import { formatBytes, formatCount, formatDuration, formatTable } from '../../output/format.js';

const STATES = { primary: 'a primary', 'in recovery': 'in recovery', stopped: 'not running' } as const;

export const backpressureCommand: Command = {
  name: 'backpressure',
  summary: 'slow the clients before a WAL backlog fills the disk',
  description:
    'Watch the WAL that waits to be archived, and cap the write bandwidth and the CPU time of clients while it ' +
    'grows. The archiver, the checkpointer, replication and Patroni are never slowed. It needs cgroup v2 and ' +
    "Delegate=yes on the server's unit, but neither the repository nor a connection. It runs until it is stopped.",
  arguments: [{ name: 'DIR', help: 'the data directory' }],
  options: [...BACKPRESSURE_OPTIONS, 'once', 'dryRun', 'release', 'trace'],
  examples: [
    'backpressure /pg/data --baseline 500MB/s --exempt-user monitor',
    'backpressure /pg/data --dry-run',
    'backpressure /pg/data --release',
  ],
  async run([dir = ''], { exemptUser, release, trace, ...settings }, job, note) {
    if (dir === '') throw usageError('no directory was given', 'name the data directory');
    if (release && settings.dryRun) throw usageError('--release has no dry run', 'give one or the other');
    const { backpressure, releaseBackpressure } = await import('../../../index.js');
    if (release) {
      const result = await releaseBackpressure({ dir });
      return { result, lines: [result.released ? 'Lifted every cap' : 'No cap was in force'], isSummary: true };
    }
    const isDaemon = !settings.once && !settings.dryRun;
    let logged: string | undefined;
    const onReport = (report: BackpressureReport): void => {
      if (trace !== undefined) appendTrace(trace, report, job.onWarning);
      const gist = JSON.stringify([report.state, report.decision]);
      if (isDaemon && gist !== logged) note(describeChange(report));
      logged = gist;
    };
    const result = await backpressure({ ...settings, ...job, dir, exemptUsers: exemptUser, onReport });
    // A timer runs it four times a minute, and its log should hold only the changes.
    const isNews = settings.dryRun || result.changed;
    const lines = settings.dryRun ? describeReport(result) : [describeChange(result)];
    return { result, lines: isNews || process.stdout.isTTY ? lines : [], warnings: result.warnings };
  },
};

function describeChange(report: BackpressureReport): string {
  if (report.state === 'stopped') return 'the server is not running, so nothing is capped';
  const baseline = report.decision.writeBytesPerSecond === null ? '' : ` (baseline ${describeBaseline(report)})`;
  const waiting = `${formatCount(report.backlog.segments, 'segment')} waiting, ${describeRates(report)}`;
  return `${describeCaps(report)}${baseline}: ${report.decision.reason}; ${waiting}`;
}

function describeReport(report: BackpressureReport): string[] {
  const { state, backlog, roomBytes, secondsUntilFull, decision, cgroup, devices, processes } = report;
  const full = secondsUntilFull === null ? '' : `, full in ${formatDuration(secondsUntilFull)}`;
  return [
    ...formatTable([
      ['server', STATES[state]],
      ['backlog', `${formatCount(backlog.segments, 'segment')} (${formatBytes(backlog.bytes)})`],
      ['WAL', describeRates(report)],
      ['room', `${formatBytes(roomBytes)}${full}`],
      ['baseline', describeBaseline(report)],
      ['decision', `${describeCaps(report)}: ${decision.reason}`],
      ...(cgroup === null ? [] : [['cgroup', cgroup]]),
      ...(devices.length === 0 ? [] : [['devices', devices.join(', ')]]),
    ]),
    '',
    ...formatTable(processes.map(({ pid, role, group, reason }) => [String(pid), group, role, reason])),
    'This was a dry run: nothing was changed.',
  ];
}

function describeCaps({ decision: { writeBytesPerSecond, cpus } }: BackpressureReport): string {
  const caps = [
    ...(writeBytesPerSecond === null ? [] : [`${formatBytes(writeBytesPerSecond)}/s of writes`]),
    ...(cpus === null ? [] : [`${cpus} CPUs`]),
  ];
  return caps.length === 0 ? 'no cap' : `clients capped at ${caps.join(' and ')}`;
}

function describeRates({ rates }: BackpressureReport): string {
  return `${formatBytes(rates.madeBytesPerSecond)}/s made, ${formatBytes(rates.drainedBytesPerSecond)}/s archived`;
}

function describeBaseline({ baseline: { bytesPerSecond, derived } }: BackpressureReport): string {
  if (bytesPerSecond === null) return 'none given, and no writes seen yet to derive one from';
  return `${formatBytes(bytesPerSecond)}/s${derived ? ', derived from the writes seen so far' : ''}`;
}

/** A trace that cannot be written, as on a full disk, is no reason to stop protecting. */
function appendTrace(path: string, report: BackpressureReport, warn: ((warning: string) => void) | undefined): void {
  try {
    appendFileSync(path, `${JSON.stringify(report)}\n`);
  } catch (error) {
    warn?.(fileError(error, `write ${path}`).message);
  }
}
