import { chown, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { inject } from 'vitest';
import { runJson } from '../../cli/scenario.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { copyDataDirectory } from '../../support/servers/data-directory.js';
import { SERVER_OWNER } from '../../support/servers/scratch.js';
import { tempDir } from '../../support/temp.js';

export const AWKWARD = `it's "a" 100%p $HOME \${x} \\n; é#\\`;

/** A new directory of this name that the server's user owns. */
export async function ownedDir(name: string): Promise<string> {
  const dir = join(await tempDir(), name);
  await mkdir(dir, { mode: 0o700 });
  await chown(dir, SERVER_OWNER.uid, SERVER_OWNER.gid);
  return dir;
}

export async function stoppedCluster(name = 'data', version = DEFAULT_VERSION): Promise<string> {
  const dir = await ownedDir(name);
  await copyDataDirectory(dir, { version }, inject('scratch'));
  return dir;
}

export function runSetup(args: string[], options: Parameters<typeof runJson>[1] = {}) {
  // setup would carry over what the test run sets for every command.
  const env = { DIRECT_BACKUP_PACE: undefined, ...options.env };
  return runJson(['setup', ...args], { ...options, env });
}

export function contentOf({ files }, ending: string): string {
  return files.find(({ name }) => name.endsWith(ending)).content;
}

/** The words of an Exec line, by the rules of systemd.service(5). Anything that systemd would expand is an error. */
export function execWords(unit: string, key = 'ExecStart'): string[] {
  const line = new RegExp(`^${key}=-?(.*)$`, 'm').exec(unit)[1];
  if (/[%$]/.test(line.replace(/%%|\$\$/g, ''))) throw new Error(`systemd would expand something in ${line}`);
  return line
    .match(/"(?:[^"\\]|\\["\\])*"|\S+/g)
    .map((word) => (word.startsWith('"') ? word.slice(1, -1).replace(/\\(.)/g, '$1') : word))
    .map((word) => word.replace(/([%$])\1/g, '$1'));
}

/** What follows the program in one of the services. */
export function argumentsOf(result, command: string): string[] {
  const words = execWords(contentOf(result, `-${command}.service`));
  return words.slice(words.indexOf(command));
}
