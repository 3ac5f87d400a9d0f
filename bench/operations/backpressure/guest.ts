// Runs in the lab guest: one load without protection and then with it. Prints the pair as JSON.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { release } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  CLIENTS,
  FIRST_TIER_SEGMENTS,
  HEALTHY_SECONDS,
  type Job,
  LOADS,
  type Pair,
  type Run,
  type Sample,
  SLOW_SECONDS_PER_SEGMENT,
  SLOWDOWN_FACTOR,
} from './scenario.js';
import { GuestServer, RUN_DIR } from './server.js';

const SAMPLE_MS = 500;
const FILL_SECONDS_MAX = 150;
const RECOVERY_SECONDS_MAX = 90;
/** A cap that came back after being lifted would show in this time. */
const SETTLED_SECONDS = 8;

const job: Job = JSON.parse(String(process.argv[2]));
const server = new GuestServer(job);

await server.start();
const unprotected = await underLoad('unprotected', FILL_SECONDS_MAX, 0);
server.remove();

await server.start();
await server.protect();
const slowSeconds = SLOWDOWN_FACTOR * (unprotected.filledSeconds ?? FILL_SECONDS_MAX);
const guarded = await underLoad('protected', slowSeconds, RECOVERY_SECONDS_MAX);
console.error(server.daemonLog());
console.log(JSON.stringify({ load: job.load, kernel: release(), unprotected, protected: guarded } satisfies Pair));

/** A healthy store, a slow one, and a healthy one again. It ends early if the clients do. */
async function underLoad(name: string, slowSeconds: number, recoverySecondsMax: number): Promise<Run> {
  const clients = startClients();
  const ended = once(clients, 'exit');
  const originMs = Date.now() + HEALTHY_SECONDS * 1000;
  const secondsAt = (ms: number): number => Math.round(ms - originMs) / 1000;
  const samples: Sample[] = [];
  const watch = async (untilSeconds: number, isDone = (): boolean => false): Promise<void> => {
    while (clients.exitCode === null && secondsAt(Date.now()) < untilSeconds && !isDone()) {
      await sleep(SAMPLE_MS);
      samples.push({ seconds: secondsAt(Date.now()), ...server.sample() });
    }
    console.error(`${job.load}, ${name}: ${JSON.stringify(samples.at(-1))}`);
  };

  await watch(0);
  server.delayStore(SLOW_SECONDS_PER_SEGMENT);
  const recycledSegments = server.recycledSegments();
  await watch(slowSeconds);
  server.delayStore(0);
  const recoveredSeconds = clients.exitCode === null ? secondsAt(Date.now()) : null;
  await watch(slowSeconds + recoverySecondsMax, () => isSettled(samples));
  if (recoveredSeconds !== null && !isSettled(samples)) console.error(server.diskWaits());
  // This is how --time ends a run. Any other signal would lose the end of the log.
  const wasRunning = clients.kill('SIGALRM');
  const [status] = await ended;

  const logged = (pattern: RegExp): number[] =>
    [...server.log().matchAll(pattern)].map((match) => secondsAt(Number(match[1]) * 1000));
  return {
    recycledSegments,
    filledSeconds: logged(/^([\d.]+) PANIC: .*No space left on device/gm)[0] ?? null,
    stayedUp: wasRunning && status === 0,
    recoveredSeconds,
    samples,
    transactions: transactionEndsMs().map(secondsAt).sort(ascending),
    archived: server.archivedAtMs().map(secondsAt).sort(ascending),
    checkpoints: logged(/^([\d.]+) LOG: +checkpoint complete/gm),
    trace: server.trace(),
  };
}

/** The update dirties table files, as the checkpointer must feel; the message is much WAL for little CPU. */
function startClients(): ChildProcess {
  const { reconnect, walKiB, pauseMs } = LOADS[job.load];
  const script = `\\set aid random(1, 100000)
\\set pause random(${pauseMs / 2}, ${pauseMs * 1.5})
\\sleep :pause ms
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid
  RETURNING pg_logical_emit_message(true, 'load', repeat(repeat('x', 1024), ${walKiB}));
`;
  writeFileSync(`${RUN_DIR}/load.sql`, script);
  const args = [
    ...[`--host=${RUN_DIR}`, `--username=${job.superuser}`, `--file=${RUN_DIR}/load.sql`, '--no-vacuum'],
    ...[`--client=${CLIENTS}`, `--jobs=${CLIENTS}`, '--time=3600', '--random-seed=1'],
    ...['--log', `--log-prefix=${RUN_DIR}/transactions`, reconnect ? '--connect' : '--protocol=prepared'],
  ];
  return spawn(`${job.programDir}/pgbench`, [...args, 'postgres'], { stdio: ['ignore', 'ignore', 'inherit'] });
}

function isSettled(samples: Sample[]): boolean {
  const troubled = samples.findLast(({ backlog, subgroups }) => backlog >= FIRST_TIER_SEGMENTS || subgroups > 0);
  return Number(samples.at(-1)?.seconds) - (troubled?.seconds ?? 0) >= SETTLED_SECONDS;
}

/** A line is: client, number, latency in µs, script, and the end in s and µs. */
function transactionEndsMs(): number[] {
  return readdirSync(RUN_DIR)
    .filter((name) => name.startsWith('transactions.'))
    .flatMap((name) => [...readFileSync(`${RUN_DIR}/${name}`, 'utf8').matchAll(/^\d+ \d+ \d+ \d+ (\d+) (\d+)$/gm)])
    .map(([, seconds, micros]) => Number(seconds) * 1000 + Number(micros) / 1000);
}

function ascending(a: number, b: number): number {
  return a - b;
}
