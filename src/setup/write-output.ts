import { lstat, mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BackupError, fileError, hasCode } from '../errors.js';
import { isAsWritten, type SetupFile } from './setup-file.js';

/** Writes the files into `output`, or none if one would replace anything but what setup wrote. */
export async function writeOutput(output: string, files: readonly SetupFile[]): Promise<void> {
  try {
    for (const { name } of files) {
      if (dirname(name) !== '.') await checkReplaceable(join(output, dirname(name)), 'directory');
      await checkReplaceable(join(output, name), 'file');
    }
    for (const { name, content } of files) await replace(join(output, name), content);
  } catch (error) {
    throw fileError(error, `write into ${output}`);
  }
}

// A link is never followed: it could lead out of the directory.
async function checkReplaceable(path: string, kind: 'file' | 'directory'): Promise<void> {
  const stats = await lstat(path).catch((error: unknown) => (hasCode(error, 'ENOENT') ? null : Promise.reject(error)));
  if (!stats) return;
  if (kind === 'directory' ? stats.isDirectory() : stats.isFile() && isAsWritten(await readFile(path, 'utf8'))) return;
  throw new BackupError('TARGET_NOT_EMPTY', `cannot replace ${path}: setup did not write it, or it was edited since`, {
    hint: 'move it away, or choose another --output; nothing was written',
  });
}

// Half a file would pass for an edited one.
async function replace(path: string, content: string): Promise<void> {
  const temporary = join(dirname(path), `.direct-backup-${crypto.randomUUID()}`);
  await mkdir(dirname(path), { recursive: true });
  try {
    await writeFile(temporary, content, { flag: 'wx', mode: 0o644 });
    await rename(temporary, path);
  } finally {
    await rm(temporary, { force: true });
  }
}
