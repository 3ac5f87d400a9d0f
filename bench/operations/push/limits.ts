import { spawn } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { successOf } from '../../../test/support/servers/processes.js';
import { GIB, MIB } from '../../report/units.js';
import { dataFiles, type SizedFile, totalBytes } from '../../support/files.js';
import { evict } from '../../support/page-cache.js';
import { measureCommand } from '../../support/process-tree.js';

export const LIMIT_PROGRAMS = ['fio', 'zstd'];

const FIO_READ_BYTES = MIB;
const FIO_READS_IN_FLIGHT = 16;

/** What the disk and the compressor do with a cluster's files when each has the machine to itself. */
export type Limits = Record<'fioMiBPerSecond' | 'zstdSeconds' | 'zstdCpuSecondsPerGiB' | 'zstdStoredMiB', number>;

export async function measureLimits(clusterDir: string): Promise<Limits> {
  const files = await dataFiles(clusterDir);
  await evict([clusterDir]);
  const fioMiBPerSecond = (await directReadBytesPerSecond(clusterDir, files)) / MIB;

  await successOf(spawn('vmtouch', ['-t', clusterDir]));
  const script = `zstd -1 -T${availableParallelism()} --no-check --stdout -- "$@" | wc --bytes`;
  const args = ['-o', 'pipefail', '-c', script, 'zstd', ...files.map(({ path }) => path)];
  const zstd = await measureCommand({ program: 'bash', args, cwd: clusterDir });
  return {
    fioMiBPerSecond,
    zstdSeconds: zstd.wallSeconds,
    zstdCpuSecondsPerGiB: zstd.cpuSeconds / (totalBytes(files) / GIB),
    zstdStoredMiB: Number(zstd.stdout) / MIB,
  };
}

async function directReadBytesPerSecond(clusterDir: string, files: SizedFile[]): Promise<number> {
  const args = [
    '--readonly',
    '--output-format=json',
    '--name=cluster',
    '--rw=read',
    '--allow_file_create=0',
    '--direct=1',
    '--ioengine=libaio',
    `--bs=${FIO_READ_BYTES}`,
    `--iodepth=${FIO_READS_IN_FLIGHT}`,
    '--file_service_type=sequential',
    // fio refuses a file that is shorter than one read.
    ...files.filter(({ bytes }) => bytes >= FIO_READ_BYTES).map(({ path }) => `--filename=${path}`),
  ];
  const { stdout } = await successOf(spawn('fio', args, { cwd: clusterDir }));
  const report: { jobs: { read: { bw_bytes: number } }[] } = JSON.parse(stdout.slice(stdout.indexOf('{')));
  return Number(report.jobs[0]?.read.bw_bytes);
}
