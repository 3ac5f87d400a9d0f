import { type BigIntStats, lstatSync, readdirSync, readlinkSync, realpathSync } from 'node:fs';
import { fileError, hasCode } from './errors.js';
import { decodePath, encodePath } from './paths.js';

// Looks at a tree that changes meanwhile: what has vanished is null, and every other failure is a BackupError.
// The calls are synchronous because a trip through the thread pool costs several times as much as the call itself.

const NON_ASCII = /[\u0080-\uffff]/;

/** In byte order. */
export function listNames(location: string): string[] | null {
  // Latin-1 gives one character per byte, so that plain string order is byte order.
  const names = attempt(location, (path) => readdirSync(path, 'latin1'))?.sort();
  names?.forEach((name, i) => {
    if (NON_ASCII.test(name)) names[i] = decodePath(Buffer.from(name, 'latin1'));
  });
  return names ?? null;
}

export function linkStatus(location: string): BigIntStats | null {
  return attempt(location, (path) => lstatSync(path, { bigint: true }));
}

export function linkTarget(location: string): string | null {
  return attempt(location, (path) => decodePath(readlinkSync(path, 'buffer')));
}

/** Null also for a link that leads nowhere, or round in a circle. */
export function realPath(location: string): string | null {
  return attempt(location, (path) => decodePath(realpathSync.native(path, 'buffer')), 'ELOOP');
}

function attempt<T>(location: string, call: (path: string | Buffer) => T, absentCode = 'ENOENT'): T | null {
  try {
    return call(NON_ASCII.test(location) ? encodePath(location) : location);
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR', absentCode)) return null;
    throw fileError(error, `read ${location}`);
  }
}
