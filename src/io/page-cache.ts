import { constants } from 'node:fs';
import { constants as osConstants } from 'node:os';
import { checked, nativeIo, openNative } from './native-io.js';

export interface CacheUse {
  readonly bytes: number;
  readonly cachedBytes: number;
}

/**
 * How much of a file, or of a range that starts on an aligned position, is in the page cache. Loads nothing.
 * Null when the kernel will not say: it tells only those who own the file or may write to it.
 */
export async function cachedBytes(
  path: string,
  range: { readonly position: number; readonly bytes: number } = { position: 0, bytes: Number.POSITIVE_INFINITY },
): Promise<CacheUse | null> {
  const { handle, size } = await openNative(path, constants.O_RDONLY);
  try {
    const bytes = Math.max(0, Math.min(range.bytes, size - range.position));
    const result = await nativeIo().cachedFileBytes(handle, range.position, bytes);
    // ENODEV: the file system cannot map files.
    if (result === -osConstants.errno.EPERM || result === -osConstants.errno.ENODEV) return null;
    return { bytes, cachedBytes: checked(result, 'mincore', path) };
  } finally {
    await nativeIo().closeFile(handle);
  }
}
