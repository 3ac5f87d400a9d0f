import { spawn } from 'node:child_process';
import { cp, mkdir, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cleanUpLater } from '../support/cleanup.js';
import { CLI_PATH } from '../support/cli.js';
import { outcomeOf, stopProcess } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';

const WAL_MODULES = { 'wal-push': 'dist/wal/wal-push.js', 'wal-fetch': 'dist/wal/wal-fetch.js' };

/** Starts the built command, without the launcher, on top of a library whose whole text is `library`. */
export async function startOver(library: string, args: string[], { env = {}, withPackages = true } = {}) {
  const root = await tempDir();
  const project = join(dirname(CLI_PATH), '../..');
  for (const path of [
    'dist/cli',
    'dist/backpressure/policy.js',
    'dist/duration.js',
    'dist/errors.js',
    'dist/io/accounts.js',
    'dist/io/kernel-file.js',
    'dist/io/shell-word.js',
    'dist/io/unprintable.js',
    'dist/repository/layout.js',
    'dist/secrets.js',
    'dist/setup/option-names.js',
    'dist/status/ages.js',
    'dist/time-text.js',
    'package.json',
  ]) {
    await cp(join(project, path), join(root, path), { recursive: true });
  }
  if (withPackages) await symlink(join(project, 'node_modules'), join(root, 'node_modules'));
  await mkdir(join(root, 'dist/wal'));
  // The WAL commands get no index.js, so they fail if they load it.
  await writeFile(join(root, WAL_MODULES[args[0]] ?? 'dist/index.js'), library);
  const child = spawn(process.execPath, [join(root, 'dist/cli/main.js'), ...args], { env: { ...process.env, ...env } });
  cleanUpLater(() => stopProcess(child, 'SIGKILL'));
  return Object.assign(child, { outcome: outcomeOf(child) });
}
