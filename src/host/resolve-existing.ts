import { basename, dirname, join } from 'node:path';
import { hasCode } from '../errors.js';
import { resolveLinks } from '../io/real-path.js';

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
