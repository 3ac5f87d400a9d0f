import { join } from 'node:path';
import { toolsDirectory } from './tools.js';

/** The current release, and one from before 4.0.9, which recovers differently. */
export const PATRONI_VERSIONS = ['4.1.6', '4.0.6'];

/** The conda environment with etcd and Python. */
export const PATRONI_RUNTIME = 'patroni-runtime';

export function runtimeProgram(program: 'etcd' | 'etcdctl' | 'python'): string {
  return join(toolsDirectory(), PATRONI_RUNTIME, 'bin', program);
}

/** Holds that release's Python packages, and under bin/ its programs. */
export function patroniDirectory(version: string): string {
  return join(toolsDirectory(), `patroni-${version}`);
}
