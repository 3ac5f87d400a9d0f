import { closeSync, fchmodSync, fchownSync, ftruncateSync, openSync } from 'node:fs';
import { fileError } from '../../../common/errors.js';
import { encodePath } from '../../../common/paths.js';
import type { Attributes } from '../worker/file-writer.js';

/** A new file that has its size and takes no space. */
export function makeHole(location: string, size: number, attributes: Attributes | null): void {
  try {
    const fd = openSync(encodePath(location), 'wx', 0o600);
    try {
      ftruncateSync(fd, size);
      if (attributes?.owner) fchownSync(fd, attributes.owner.uid, attributes.owner.gid);
      if (attributes) fchmodSync(fd, attributes.mode);
    } finally {
      closeSync(fd);
    }
  } catch (error) {
    throw fileError(error, `write ${location}`);
  }
}
