import { execFileSync } from 'node:child_process';
import { availableParallelism, cpus, loadavg, release, totalmem } from 'node:os';
import { figure } from '../report/markdown.js';
import { GIB } from '../report/units.js';

export interface Machine {
  cpu: string;
  cores: number;
  memoryBytes: number;
  kernel: string;
  fileSystem: string;
  node: string;
  loadAverage: number;
}

export function inspectMachine(measuredDir: string): Machine {
  const mount = ['--noheadings', '--first-only', '--output=FSTYPE', '--target', measuredDir];
  return {
    cpu: cpus()[0]?.model ?? 'unknown CPU',
    cores: availableParallelism(),
    memoryBytes: totalmem(),
    kernel: /^\d+\.\d+/.exec(release())?.[0] ?? release(),
    fileSystem: execFileSync('findmnt', mount, { encoding: 'utf8' }).trim(),
    node: process.version,
    loadAverage: Number(loadavg()[0]),
  };
}

export function describeMachine({ cores, cpu, memoryBytes, kernel, fileSystem, node }: Machine): string {
  return `${cores} vCPUs (${cpu}), ${figure(memoryBytes / GIB)} GiB of memory, Linux ${kernel}, ${fileSystem} and Node.js ${node}`;
}

/** The sentence that says when the figures were taken, and how to get them again. */
export function provenance({ startedAt }: { startedAt: string }, args: string): string {
  return `From \`npm run bench -- ${args}\` on ${startedAt.slice(0, 10)}.`;
}
