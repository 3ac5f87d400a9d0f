import { isUtf8 } from 'node:buffer';
import { realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { fileError, hasCode } from './errors.js';

// File names are bytes. Valid UTF-8 becomes the text it spells; any other byte B becomes the lone surrogate
// U+DC00 + B, which no valid UTF-8 can produce. Such strings survive JSON and messages between threads.
const ESCAPE_BASE = 0xdc00;
const ESCAPED_BYTE = /([\udc80-\udcff])/u;

/** A file name as a string that `encodePath` turns back into the same bytes. */
export function decodePath(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  let text = '';
  for (let at = 0; at < bytes.length; ) {
    const length = [1, 2, 3, 4].find((candidate) => isUtf8(bytes.subarray(at, at + candidate)));
    text += length ? bytes.toString('utf8', at, at + length) : String.fromCharCode(ESCAPE_BASE + bytes.readUInt8(at));
    at += length ?? 1;
  }
  return text;
}

/** The bytes to hand to the kernel for a path from `decodePath`, or for any ordinary string. */
export function encodePath(path: string): Buffer {
  if (!ESCAPED_BYTE.test(path)) return Buffer.from(path);
  const parts = path.split(ESCAPED_BYTE);
  return Buffer.concat(
    parts.map((part, i) => (i % 2 ? Buffer.of(part.charCodeAt(0) - ESCAPE_BASE) : Buffer.from(part))),
  );
}

/** Text that sorts as a walk goes: depth first, names in byte order. `a/z` comes before `a.b`. */
export function walkOrderOf(path: string): string {
  return (/[\u0080-\uffff]/.test(path) ? encodePath(path).toString('latin1') : path).replaceAll('/', '\0');
}

/** Whether a walk meets `path` later than `other`. */
export function comesAfter(path: string, other: string): boolean {
  return path !== other && walkOrderOf(path) > walkOrderOf(other);
}

/** True when absolute `path` is `directory` or lies below it. By component: /pg/data2 is not within /pg/data. */
export function isWithin(path: string, directory: string): boolean {
  return path === directory || path.startsWith(directory.endsWith('/') ? directory : `${directory}/`);
}

/** `fs.realpath` for a path of any bytes. It fails as that does. */
export async function resolveLinks(path: string): Promise<string> {
  return decodePath(await realpath(encodePath(path), 'buffer'));
}

/** The same for a path that the user gave, and so with a `BackupError`. */
export function resolveGiven(path: string): Promise<string> {
  return resolveLinks(path).catch((error: unknown) => Promise.reject(fileError(error, `open ${path}`)));
}

/** The same, but null when the path cannot be followed. */
export function realPathOf(path: string): Promise<string | null> {
  return resolveLinks(path).catch(() => null);
}

/** The real path of something that may not exist yet, and of its nearest ancestor that does. */
export async function resolveExisting(path: string): Promise<{ existing: string; real: string }> {
  try {
    const real = await resolveLinks(path);
    return { existing: real, real };
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP')) throw error;
    const { existing, real } = await resolveExisting(dirname(path));
    return { existing, real: join(real, basename(path)) };
  }
}
