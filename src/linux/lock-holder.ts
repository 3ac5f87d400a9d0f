// Who holds a directory's flock, as far as /proc shows it.

import { type BigIntStats, constants, readdirSync, statSync } from 'node:fs';
import { accountName } from './accounts.js';
import { splitDevice } from './block-device.js';
import { procPath, readProcFile } from './kernel-file.js';
import { readProcessStat, TICKS_PER_SECOND, userOf } from './process-stat.js';

/** O_APPEND means nothing for a directory. It shows in /proc, and tells a job's lock from a wrapper's. */
export const JOB_LOCK_FLAGS = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_APPEND;
const LOCKING_COMMANDS = ['push', 'restore'];
const OUR_PROGRAM = /(^|\/)(direct-backup|dist\/bundle\/main\.js)$/;
const ANCESTORS_MAX = 256;

type Inode = Pick<BigIntStats, 'dev' | 'ino'>;

/** In words. It never quotes the holder's arguments, which may hold secrets. */
export function describeHolder(directory: Inode): string {
  const [pid] = holdersIn(readProcFile('locks'), directory);
  if (pid === process.pid) return `another job in this process (pid ${pid})`;
  const uid = pid ? userOf(pid) : null;
  if (!pid || uid === null) return 'a process that cannot be seen from here, perhaps in another container';
  const user = accountName('user', uid) ?? uid;
  const startedAt = startOf(pid);
  return `${commandOf(pid)} (pid ${pid}, user ${user}${startedAt ? `, running since ${startedAt}` : ''})`;
}

/** Whether what started this process locked the directory for it, as `flock DIR direct-backup push DIR` does. */
export function isHeldForUs(directory: Inode): boolean {
  const holders = holdersIn(readProcFile('locks'), directory);
  return lineage().some((pid) => {
    const flags = flagsOfLocks(pid, directory);
    // Another user's descriptors are hidden, as under `flock DIR sudo -u postgres`.
    if (flags === null) return pid !== process.pid && holders.includes(pid);
    return flags.some((one) => (one & JOB_LOCK_FLAGS) !== JOB_LOCK_FLAGS);
  });
}

/** The pids in the text of /proc/locks that hold an flock on `inode`. It leaves out other pid namespaces. */
export function holdersIn(locks: string, { dev, ino }: Inode): number[] {
  const { major, minor } = splitDevice(dev);
  return [...locks.matchAll(/^\d+: FLOCK +\w+ +\w+ +(\d+) ([0-9a-f]+):([0-9a-f]+):(\d+) /gm)]
    .filter(([, , itsMajor = '', itsMinor = '', itsIno]) => {
      if (itsIno !== String(ino)) return false;
      // On btrfs and overlayfs, stat gives a made-up device, with major 0, that /proc/locks does not use.
      return major === 0 || (Number.parseInt(itsMajor, 16) === major && Number.parseInt(itsMinor, 16) === minor);
    })
    .map(([, pid]) => Number(pid))
    .filter((pid) => pid > 0);
}

/** The open flags of each descriptor through which `pid` has `directory` locked. Null if they cannot be seen. */
function flagsOfLocks(pid: number, directory: Inode): number[] | null {
  let descriptors: string[];
  try {
    descriptors = readdirSync(procPath(`${pid}/fd`));
  } catch {
    return null;
  }
  return descriptors.flatMap((fd) => {
    const info = readProcFile(`${pid}/fdinfo/${fd}`);
    const flags = /^flags:\s+([0-7]+)/m.exec(info)?.[1];
    const isLocked = /^lock:.* FLOCK /m.test(info) && leadsTo(procPath(`${pid}/fd/${fd}`), directory);
    return flags && isLocked ? [Number.parseInt(flags, 8)] : [];
  });
}

function leadsTo(link: string, directory: Inode): boolean {
  try {
    const { dev, ino } = statSync(link, { bigint: true });
    return dev === directory.dev && ino === directory.ino;
  } catch {
    return false;
  }
}

/** This process, its parent, and so on. */
function lineage(): number[] {
  const pids: number[] = [];
  for (let pid = process.pid; pid > 0 && pids.length < ANCESTORS_MAX; pid = readProcessStat(pid)?.parent ?? 0)
    pids.push(pid);
  return pids;
}

function commandOf(pid: number): string {
  const words = readProcFile(`${pid}/cmdline`).split('\0');
  const program = words.findIndex((word) => OUR_PROGRAM.test(word));
  const command = program >= 0 && words.slice(program).find((word) => LOCKING_COMMANDS.includes(word));
  return command ? `direct-backup ${command}` : readProcFile(`${pid}/comm`).trim() || 'a process';
}

function startOf(pid: number): string | null {
  const bootSeconds = Number(/^btime (\d+)/m.exec(readProcFile('stat'))?.[1]);
  const seconds = Math.round(bootSeconds + Number(readProcessStat(pid)?.startTicks) / TICKS_PER_SECOND);
  return Number.isNaN(seconds) ? null : new Date(seconds * 1000).toISOString().replace('.000', '');
}
