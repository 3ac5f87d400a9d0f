import { constants } from 'node:fs';
import { constants as osConstants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import { addon } from '../common/addon.js';
import { encodePath } from '../common/paths.js';

/** The calls of native/direct-io.cc. Each promise resolves to a count or a negated errno, and never rejects. */
interface Calls {
  newFile(): number;
  openFile(handle: number, path: Uint8Array, flags: number, mode: number, facts: Uint8Array): Promise<number>;
  readFile(handle: number, into: Uint8Array, position: number, mode: number, alignment: number): Promise<number>;
  writeFile(handle: number, data: Uint8Array, position: number, mode: number, alignment: number): Promise<number>;
  truncateFile(handle: number, bytes: number): Promise<number>;
  allocateFile(handle: number, position: number, bytes: number): Promise<number>;
  syncFile(handle: number): Promise<number>;
  evictFile(handle: number): Promise<number>;
  cachedFileBytes(handle: number, position: number, bytes: number): Promise<number>;
  closeFile(handle: number): Promise<number>;
  /** Takes a descriptor, not a handle. */
  syncFileSystem(fd: number): Promise<number>;
  /** `alignment` is a power of two. */
  bytesToBoundary(view: Uint8Array, alignment: number): number;
  adviseHugePages(view: Uint8Array): void;
  discardPages(view: Uint8Array): void;
}

export const nativeIo: () => Calls = addon;

/** `IoMode` in native/io-file.h. */
export const NATIVE_MODES = { direct: 0, uncached: 1, buffered: 2, directUnlocked: 3 } as const;

export interface NativeFile {
  readonly handle: number;
  readonly fd: number;
  readonly size: number;
  /** What O_DIRECT needs offsets and addresses to be a multiple of: 0 when it is not in effect, 1 when unknown. */
  readonly directAlignment: number;
  /** On tmpfs or ramfs. */
  readonly isInMemory: boolean;
}

/** Opens a regular file and refuses anything else. O_DIRECT is left out where the file system rejects it. */
export async function openNative(path: string, flags: number, mode = 0): Promise<NativeFile> {
  // The kernel would stop at the NUL and open a different file.
  if (path.includes('\0')) throw systemError('EINVAL', 'open', path, 'the path contains a NUL byte');
  const handle = nativeIo().newFile();
  try {
    const facts = new Float64Array(4);
    const opened = await nativeIo().openFile(handle, encodePath(path), flags, mode, new Uint8Array(facts.buffer));
    const fd = checked(opened, 'open', path);
    const [size = 0, fileMode = 0, directAlignment = 0, isInMemory] = facts;
    const type = fileMode & constants.S_IFMT;
    if (type === constants.S_IFDIR) throw systemError('EISDIR', 'open', path);
    if (type !== constants.S_IFREG) throw systemError('EINVAL', 'open', path, 'not a regular file');
    return { handle, fd, size, directAlignment, isInMemory: isInMemory === 1 };
  } catch (error) {
    await nativeIo().closeFile(handle);
    throw error;
  }
}

/** Passes a count through, and throws a negated errno as `fs` would. */
export function checked(result: number, syscall: string, path: string): number {
  if (result >= 0) return result;
  // libuv has no name for some errors, EDQUOT and ESTALE among them.
  const code =
    getSystemErrorMap().get(result)?.[0] ?? Object.entries(osConstants.errno).find(([, n]) => n === -result)?.[0];
  throw systemError(code ?? `errno ${-result}`, syscall, path);
}

export function systemError(code: string, syscall: string, path: string, why?: string): NodeJS.ErrnoException {
  const [number, [, text = 'system error'] = []] = [...getSystemErrorMap()].find(([, [name]]) => name === code) ?? [];
  const error = new Error(`${code}: ${why ?? text}, ${syscall} '${path}'`);
  return Object.assign(error, { errno: number, code, syscall, path });
}
