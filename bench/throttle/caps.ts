import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ensureMinio } from '../../scripts/install.js';
import { type Bucket, createBucket, startMinio } from '../../test/support/servers/minio-server.js';
import { makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import { datasetCluster } from '../datasets/dataset.js';
import { directBackupCommand, makeKeyFile } from '../operations/push/contenders.js';
import { MIB } from '../report/units.js';
import type { Suite, SuiteOptions } from '../suite.js';
import { type Command, measureCommand } from '../support/process-tree.js';
import { STORES } from '../support/stores.js';
import { busiestSecond, ratePerSecond, type Tally, type Traffic, watchTraffic } from '../support/traffic.js';
import { type CapsFigures, MEMORY_CAP_MIB, presentCaps, type RateRun } from './caps-report.js';

const CAPS = { '--max-read-rate': 20e6, '--max-upload-rate': 10e6, '--max-read-iops': 5 };
/** A push's reads are counted by their bytes, so it reads files that take one each. */
const SMALL_FILES = { count: 600, bytes: 64 * 1024, perSecond: 100 };
/** A command starts its threads and finds its backup before the rate is taken. It is stopped afterwards. */
const START_MS = 1500;
/** A push must fill its first packs, and a restore sync a thousand small files, before either can use all of its rate. */
const SLOW_STARTS = { ms: 6000, of: ['push --max-upload-rate', 'restore --max-read-rate'] };
const WATCH_MS = 2500;
const SAMPLE_INTERVAL_MS = 10;
/** Memory comes from fixed pools, which a part of the data set is enough to fill. */
const MEMORY_SHARE_OF_SCALE = 0.25;

/** Whether the rate caps and the memory cap hold, as seen from outside the process. */
export const caps: Suite<CapsFigures> = { measure, present: presentCaps };

async function measure({ scale, scratch }: SuiteOptions): Promise<CapsFigures> {
  ensureMinio();
  const clusterDir = await datasetCluster('fresh', scale, scratch);
  const smallerDir = await datasetCluster('fresh', Math.ceil(scale * MEMORY_SHARE_OF_SCALE), scratch);
  const workDir = await makeScratch('trial', scratch);
  try {
    return { rates: await measureRates(clusterDir, workDir), memory: await measureMemory(smallerDir, workDir) };
  } finally {
    await removeScratch(workDir);
  }
}

async function measureRates(clusterDir: string, workDir: string): Promise<RateRun[]> {
  const smallFiles = await makeScratch('small', workDir);
  for (let i = 0; i < SMALL_FILES.count; i++)
    await writeFile(join(smallFiles, String(i)), randomBytes(SMALL_FILES.bytes));
  const minio = await startMinio({ scratch: workDir, tls: false });
  const runs: RateRun[] = [];
  try {
    const backups = await createBucket(minio.address);
    await measureCommand(commandFor(workDir, backups.url, ['push', clusterDir]));
    const port = new URL(minio.address.endpoint).port;
    for (const command of ['push', 'restore', 'verify', 'copy']) {
      for (const [flag, usualCap] of Object.entries(CAPS)) {
        const isUpload = flag === '--max-upload-rate';
        if (isUpload && command !== 'push' && command !== 'copy') continue;
        console.error(`${command} ${flag}`);
        const countsFiles = command === 'push' && flag === '--max-read-iops';
        const cap = countsFiles ? SMALL_FILES.perSecond : usualCap;
        const traffic = await watchTraffic(Number(port));
        const watched = ({ url }: Bucket): string => url.replace(new RegExp(`(:|%3A)${port}`), `$1${traffic.port}`);
        const empty = watched(await createBucket(minio.address));
        const args = {
          push: [countsFiles ? smallFiles : clusterDir],
          restore: [await makeScratch('restored', workDir)],
          copy: ['--to', empty],
        }[command];
        const url = command === 'push' ? empty : watched(backups);
        const run = commandFor(workDir, url, [command, ...(args ?? []), flag, String(cap)]);
        const startMs = SLOW_STARTS.of.includes(`${command} ${flag}`) ? SLOW_STARTS.ms : START_MS;
        const { fromMs, untilMs, diskReads } = await watch(run, startMs).finally(traffic.close);
        const seen = tallyFor(command, flag, traffic, diskReads).filter(({ atMs }) => atMs < untilMs);
        const steady = seen.filter(({ atMs }) => atMs >= fromMs);
        // The loading of the program itself may show among a push's reads.
        const busiest = busiestSecond(command === 'push' && !isUpload ? steady : seen);
        runs.push({ command, flag, cap, measured: ratePerSecond(steady), busiestSecond: busiest });
      }
    }
    return runs;
  } finally {
    await minio.stop();
  }
}

function tallyFor(command: string, flag: string, traffic: Traffic, diskReads: Tally): Tally {
  if (flag === '--max-upload-rate') return traffic.sent;
  if (flag === '--max-read-rate') return command === 'push' ? diskReads : traffic.received;
  if (command !== 'push') return traffic.gets;
  return diskReads.map(({ atMs, amount }) => ({ atMs, amount: amount / SMALL_FILES.bytes }));
}

/** Runs a command for a while, and samples the kernel's count of what it reads from disks. */
async function watch(
  { program, args, env }: Command,
  startMs: number,
): Promise<{ fromMs: number; untilMs: number; diskReads: Tally }> {
  const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: ['ignore', 'ignore', 'pipe'] });
  const closed = once(child, 'close');
  const errors = child.stderr.toArray();
  const fromMs = performance.now() + startMs;
  const untilMs = fromMs + WATCH_MS;
  const diskReads: Tally = [];
  for (let before = 0; performance.now() < untilMs; await sleep(SAMPLE_INTERVAL_MS)) {
    if (child.exitCode !== null || child.signalCode !== null)
      throw new Error(`${args[1]} ended before its rate was taken; try a larger --scale\n${(await errors).join('')}`);
    const bytes = Number(/^read_bytes: (\d+)/m.exec(readFileSync(`/proc/${child.pid}/io`, 'utf8'))?.[1]);
    diskReads.push({ atMs: performance.now(), amount: bytes - before });
    before = bytes;
  }
  child.kill('SIGKILL');
  await closed;
  return { fromMs, untilMs, diskReads };
}

async function measureMemory(clusterDir: string, workDir: string): Promise<CapsFigures['memory']> {
  const store = await STORES.s3(workDir);
  try {
    const newBucket = async (): Promise<string> => (await createBucket(store.bucket as Bucket)).url;
    const [second, third] = [await newBucket(), await newBucket()];
    const keyFile = await makeKeyFile(workDir);
    const restored = await makeScratch('restored', workDir);
    const runs = {
      'push, encrypted, to two repositories': ['push', clusterDir, '--repo', second],
      'push, incremental': ['push', clusterDir, '--changes', 'content'],
      'restore from two repositories': ['restore', restored, '--repo', second],
      verify: ['verify'],
      copy: ['copy', '--to', third],
    };
    const memory: CapsFigures['memory'] = [];
    for (const [label, args] of Object.entries(runs)) {
      console.error(label);
      const capped = [...args, '--key-file', keyFile, '--max-memory', `${MEMORY_CAP_MIB}MiB`, '--pace', 'off'];
      const { peakMemoryBytes } = await measureCommand(directBackupCommand({ store, workDir }, capped));
      memory.push({ label, peakMemoryMiB: peakMemoryBytes / MIB });
    }
    return memory;
  } finally {
    await store.close();
  }
}

function commandFor(workDir: string, url: string, args: string[]): Command {
  const store = { url, localDirs: [], storedBytes: async () => 0, close: async () => {} };
  return directBackupCommand({ store, workDir }, [...args, '--pace', 'off']);
}
