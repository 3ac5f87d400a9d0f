import { createHash } from 'node:crypto';
import { hostname } from 'node:os';
import { readProcFile, readProcLink } from './kernel-file.js';
import { processExists, readProcessStat } from './process-stat.js';

const MARK = /^([0-9a-f]{16})\.([1-9]\d{0,8})\.(\d+)$/;

/** Tells this process from every other, on any host: `<place>.<pid>.<start time>`. Null where /proc does not say. */
export function ownProcessMark(): string | null {
  const place = ownPlace();
  const own = readProcessStat('self');
  // A /proc that was mounted for another PID namespace has other numbers.
  return place && own?.pid === process.pid ? `${place}.${own.pid}.${own.startTicks}` : null;
}

/** Whether that process ran in this boot and PID namespace, so that its end can be seen from here. */
export function isProcessVisible(mark: string): boolean {
  const place = MARK.exec(mark)?.[1];
  return place !== undefined && (ownProcessMark()?.startsWith(`${place}.`) ?? false);
}

/** True only when that process is visible, and has certainly ended. */
export function isProcessGone(mark: string): boolean {
  if (!isProcessVisible(mark)) return false;
  const [, , pid = '', startTicks] = MARK.exec(mark) ?? [];
  if (!processExists(Number(pid))) return true;
  // /proc may hide the processes of other users.
  const status = readProcessStat(pid);
  return status !== null && (status.startTicks !== startTicks || status.state === 'Z');
}

/** Empty where /proc does not say. */
export function bootId(): string {
  return readProcFile('sys/kernel/random/boot_id');
}

function ownPlace(): string | null {
  const [boot, pids] = [bootId(), readProcLink('self/ns/pid')];
  if (!boot || !pids) return null;
  // A time namespace shifts the start times that /proc shows.
  const place = [hostname(), boot, pids, readProcLink('self/ns/time')].join('\0');
  return createHash('sha256').update(place).digest('hex').slice(0, 16);
}
