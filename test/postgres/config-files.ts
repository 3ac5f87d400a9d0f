import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { encodePath } from '../../src/common/paths.js';

/** Writes each text, in the encoding of `decodePath`, to its path below `root`. */
export async function writeFiles(root: string, files: Record<string, string>) {
  for (const [path, text] of Object.entries(files)) {
    await mkdir(encodePath(dirname(join(root, path))), { recursive: true });
    await writeFile(encodePath(join(root, path)), encodePath(text));
  }
}
