// What systemd says of the unit that a cgroup belongs to.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { BackupError } from '../errors.js';
import { hasSystemd, managerOf } from '../host/systemd.js';
import { UNIT_NAME } from './split.js';

const SYSTEMCTL_TIMEOUT_MS = 30_000;

export function unitOf(path: string): string | undefined {
  return path.split('/').findLast((part) => UNIT_NAME.test(part));
}

/** Null without systemd. */
export async function isDelegated(unit: string, path: string): Promise<boolean | null> {
  const shown = await show(unit, path, 'Delegate');
  return shown?.includes('Delegate=yes') ?? null;
}

/** Stopped, or waiting to be started again. Under Patroni, PostgreSQL runs on meanwhile. */
export async function isUnitDown(path: string): Promise<boolean> {
  const unit = unitOf(path);
  const shown = unit === undefined ? null : await show(unit, path, 'ActiveState,MainPID').catch(() => null);
  return shown?.includes('MainPID=0') === true && !shown.includes('ActiveState=active');
}

async function show(unit: string, path: string, properties: string): Promise<string[] | null> {
  if (!hasSystemd()) return null;
  const args = [`--${managerOf(path)}`, 'show', `--property=${properties}`, '--', unit];
  try {
    return (await promisify(execFile)('systemctl', args, { timeout: SYSTEMCTL_TIMEOUT_MS })).stdout.split('\n');
  } catch (cause) {
    throw new BackupError('BACKPRESSURE_UNAVAILABLE', `cannot ask systemd for the ${properties} of ${unit}`, {
      hint: `check that \`systemctl ${args[0]} show ${unit}\` works for this user`,
      cause,
    });
  }
}
