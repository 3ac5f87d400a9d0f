import { lstat, mkdir, open, readFile, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BackupError, fileError, hasCode } from '../../common/errors.js';
import { syncDirectory } from '../../io/whole-file.js';
import { isAsWritten, type SetupFile } from './files/setup-file.js';

export interface Access {
  /** Exact, whatever the umask. */
  readonly mode: number;
  readonly owner?: { readonly uid: number; readonly gid: number };
}

/** All or nothing, also through a crash: half a file would pass for an edited one, or keep a server from starting. */
export async function replaceFile(
  path: string,
  content: string | Buffer,
  { mode, owner }: Access = { mode: 0o644 },
): Promise<void> {
  const temporary = join(dirname(path), `.direct-backup-${crypto.randomUUID()}`);
  const file = await open(temporary, 'wx', 0o600);
  try {
    await file.writeFile(content);
    if (owner) await file.chown(owner.uid, owner.gid);
    await file.chmod(mode);
    await file.sync();
    await rename(temporary, path);
    await syncDirectory(dirname(path));
  } finally {
    await file.close();
    await rm(temporary, { force: true });
  }
}

/** Writes the files into `output`, or none if one would replace anything but what setup wrote. */
export async function writeOutput(output: string, files: readonly SetupFile[]): Promise<void> {
  try {
    for (const { name } of files) {
      if (dirname(name) !== '.') await checkReplaceable(join(output, dirname(name)), 'directory');
      await checkReplaceable(join(output, name), 'file');
    }
    for (const { name, content } of files) {
      await mkdir(dirname(join(output, name)), { recursive: true });
      await replaceFile(join(output, name), content);
    }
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
