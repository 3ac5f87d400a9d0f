import { existsSync } from 'node:fs';

export type Manager = 'system' | 'user';

/** Against the default of 100: a tenth of a busy host, so that the job still ends. */
export const JOB_WEIGHT = 10;

export function hasSystemd(): boolean {
  return existsSync('/run/systemd/system');
}

/** The manager that runs the unit of the cgroup at `path`. */
export function managerOf(path: string): Manager {
  return /\/user@\d+\.service\//.test(path) ? 'user' : 'system';
}
