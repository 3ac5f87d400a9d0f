import { chmod, lstat, mkdir, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { readIfPresent } from '../../../common/optional-file.js';
import { isAsWritten, stampOf } from '../files/setup-file.js';
import { type Access, replaceFile } from '../replace-file.js';
import { type Installation, refusal, type Step } from './installation.js';

const DIRECTORY_MODE = 0o755;

/** Root follows no link that the cluster's owner could have pointed at someone else's file. */
export async function checkLink(path: string): Promise<void> {
  const [link, target] = await Promise.all([lstat(path), stat(path)]).catch(() => []);
  if (!link?.isSymbolicLink() || link.uid === 0 || link.uid === target?.uid) return;
  throw refusal(
    `${path} is a link to a file of another user`,
    'if that is meant, give the link to root: `chown -h root LINK`',
  );
}

export async function writeHostFile(path: string, content: string | Buffer, access?: Access): Promise<void> {
  // Under a strict umask, the jobs could not look for their configuration file in /etc/direct-backup.
  if (await mkdir(dirname(path), { recursive: true })) await chmod(dirname(path), DIRECTORY_MODE);
  await replaceFile(path, content, access);
}

/**
 * Brings a file that setup writes up to date; null if it is. As with a package's configuration files, an edit is kept
 * for as long as setup has no change of its own to make.
 */
export async function fileStep(
  installation: Installation,
  { path, content }: { readonly path: string; readonly content: string },
  access?: Access,
): Promise<Step | null> {
  await checkLink(path);
  const old = await readIfPresent(path);
  if (old === content) return null;
  const write = (): Promise<void> => writeHostFile(path, content, access);
  if (old === null) return { text: path, run: write };
  // Only our own lines are shown: someone else's may hold a secret.
  const details = content.split('\n').filter((line) => !line.startsWith('#') && !old.split('\n').includes(line));
  if (isAsWritten(old)) return { text: `${path}, which changes`, details, run: write };
  if (!installation.options.force && stampOf(old) === stampOf(content)) {
    installation.warn(`${path} was edited, and stays as it is`);
    return null;
  }
  const save = saveEdited(installation, path, old);
  return { text: `${path}, ${save.text}`, details, run: () => save.run().then(write) };
}

/** For a file that is about to be replaced or removed, and is not as setup wrote it. */
export function saveEdited({ options }: Installation, path: string, content: string): Step {
  if (!options.force) {
    throw refusal(
      `${path} has to change, but setup did not write it, or it was edited since`,
      'add --force, which keeps a copy beside it; `systemctl edit` changes a unit without touching its file',
      'TARGET_NOT_EMPTY',
    );
  }
  // Neither systemd nor include_dir reads a file with this ending.
  const copy = `${path}.${new Date().toISOString().replace(/\W|\d+Z/g, '')}.bak`;
  const run = async (): Promise<void> => {
    const { mode, uid, gid } = await stat(path);
    await replaceFile(copy, content, { mode: mode & 0o666, owner: { uid, gid } });
  };
  return { text: `whose edits are kept in ${copy}`, run };
}

/** One step for several, which are its details. None if there are none. */
export function together(text: string, parts: readonly (Step | null)[]): Step[] {
  const steps = parts.filter((part) => part !== null);
  const details = steps.flatMap((step) => [step.text, ...(step.details ?? []).map((line) => `  ${line}`)]);
  const run = async (): Promise<void> => {
    for (const step of steps) await step.run();
  };
  return steps.length > 0 ? [{ text, details, run }] : [];
}
