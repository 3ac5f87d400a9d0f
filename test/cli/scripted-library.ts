import { spawn } from 'node:child_process';
import { cp, mkdir, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cleanUpLater } from '../support/cleanup.js';
import { CLI_PATH } from '../support/cli.js';
import { outcomeOf, stopProcess } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';

const WAL_MODULES = {
  'wal-push': 'dist/operations/wal-push/wal-push.js',
  'wal-fetch': 'dist/operations/wal-fetch/wal-fetch.js',
};
/** All that may be loaded before those. */
const BEFORE_A_WAL_COMMAND = [
  'dist/cli',
  'dist/common',
  'dist/operations/backpressure/control/policy.js',
  'dist/linux/accounts.js',
  'dist/linux/kernel-file.js',
  'dist/repository/format/layout.js',
  'dist/operations/setup/option-names.js',
  'dist/operations/status/report.js',
  'package.json',
];

/** Starts the built command, without the launcher, on top of a library whose whole text is `library`. */
export async function startOver(library: string, args: string[], { env = {}, withPackages = true, under = [] } = {}) {
  const root = await tempDir();
  const project = join(dirname(CLI_PATH), '../..');
  for (const path of args[0] in WAL_MODULES ? BEFORE_A_WAL_COMMAND : ['dist', 'package.json']) {
    await cp(join(project, path), join(root, path), { recursive: true });
  }
  if (withPackages) await symlink(join(project, 'node_modules'), join(root, 'node_modules'));
  const stub = join(root, WAL_MODULES[args[0]] ?? 'dist/index.js');
  await mkdir(dirname(stub), { recursive: true });
  // The WAL commands get no index.js, so they fail if they load it.
  await writeFile(stub, library);
  const [program, ...words] = [...under, process.execPath, join(root, 'dist/cli/main.js'), ...args];
  const child = spawn(program, words, { env: { ...process.env, ...env } });
  cleanUpLater(() => stopProcess(child, 'SIGKILL'));
  return Object.assign(child, { outcome: outcomeOf(child) });
}
