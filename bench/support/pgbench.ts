import { spawn } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { PostgresServer } from '../../test/support/servers/postgres-server.js';
import { successOf } from '../../test/support/servers/processes.js';
import { parseTransactionLog, type Transaction } from '../throttle/latency.js';

const SCRIPTS = { 'read-only': 'select-only', 'read-write': 'tpcb-like' };

export type WorkloadName = keyof typeof SCRIPTS;

export const WORKLOAD_NAMES = Object.keys(SCRIPTS) as WorkloadName[];

const CLIENTS = 8;
const CALIBRATION_SECONDS = 3;
const LOAD_SECONDS_MAX = 3600;
const CATCH_UP_POLL_MS = 200;

/** Transactions a second when nothing holds the clients back. */
export async function sustainedRate(server: PostgresServer, workload: WorkloadName): Promise<number> {
  const { stdout } = await server.run('pgbench', argumentsFor(workload, CALIBRATION_SECONDS));
  const rate = /^tps = ([\d.]+)/m.exec(stdout)?.[1];
  if (rate === undefined) throw new Error(`cannot read pgbench's output: ${stdout}`);
  return Number(rate);
}

/** Keeps a fixed rate up until every transaction that fell due during `action` has run. */
export async function underLoad<Result>(
  server: PostgresServer,
  { workload, rate, logDir }: { workload: WorkloadName; rate: number; logDir: string },
  action: () => Promise<Result>,
): Promise<{ result: Result; transactions: Transaction[] }> {
  const prefix = join(logDir, 'pgbench');
  const logging = [`--rate=${rate}`, '--log', `--log-prefix=${prefix}`];
  const pgbench = server.spawn('pgbench', [...argumentsFor(workload, LOAD_SECONDS_MAX), ...logging]);
  const logFile = `${prefix}.${pgbench.pid}`;
  const ended = successOf(pgbench);
  // A failure is reported below, once the action is over.
  ended.catch(() => {});
  let result: Result;
  try {
    result = await action();
    const endMs = Date.now();
    do {
      await sleep(CATCH_UP_POLL_MS);
      if (pgbench.exitCode !== null || pgbench.signalCode !== null)
        throw new Error('pgbench ended before the trial did');
    } while ((await lastDueMs(logFile)) < endMs);
  } finally {
    // This is how --time ends a run. Any other signal would lose the end of the log.
    pgbench.kill('SIGALRM');
    await ended;
  }
  return { result, transactions: parseTransactionLog(await readFile(logFile, 'utf8')) };
}

/** Lets the clients run as fast as they can during `action`. */
export async function underFullLoad<Result>(
  server: PostgresServer,
  workload: WorkloadName,
  action: () => Promise<Result>,
): Promise<Result> {
  const pgbench = server.spawn('pgbench', argumentsFor(workload, LOAD_SECONDS_MAX));
  const [result] = await Promise.all([action().finally(() => pgbench.kill('SIGALRM')), successOf(pgbench)]);
  return result;
}

/** One thread, and so one schedule and one log. The fixed seed gives every trial the same arrivals. */
function argumentsFor(workload: WorkloadName, seconds: number): string[] {
  const clients = [`--client=${CLIENTS}`, '--jobs=1', '--protocol=prepared', '--random-seed=1'];
  return [`--builtin=${SCRIPTS[workload]}`, ...clients, '--no-vacuum', `--time=${seconds}`];
}

async function lastDueMs(logFile: string): Promise<number> {
  const { stdout } = await successOf(spawn('tail', ['--lines=2', logFile]));
  // The last line may be half written.
  return parseTransactionLog(stdout.slice(0, stdout.indexOf('\n') + 1))[0]?.dueMs ?? 0;
}
