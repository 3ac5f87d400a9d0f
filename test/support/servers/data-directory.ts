import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { successOf } from './processes.js';
import { makeOwnedScratch, removeScratch, SERVER_OWNER } from './scratch.js';
import { postgresProgram } from './tools.js';

export const SUPERUSER = 'postgres';

export interface InitOptions {
  version: number;
  /** Data checksums; on by default. */
  checksums?: boolean;
  /** Whether template0 and template1 stay, as by default they do. */
  templates?: boolean;
  initdbArgs?: string[];
}

/** Runs initdb in `dir`, an empty directory that belongs to the servers' owner. */
export async function initDataDirectory(dir: string, options: InitOptions): Promise<void> {
  const { uid, gid } = SERVER_OWNER;
  const program = postgresProgram(options.version, 'initdb');
  await successOf(spawn(program, ['--pgdata', dir, ...initdbArgs(options)], { uid, gid, cwd: '/' }));
  if (options.templates === false) await dropTemplates(dir, options.version);
}

/** Like `initDataDirectory`, but copies a template kept in `cacheDir`. Copies share a system identifier. */
export async function copyDataDirectory(dir: string, options: InitOptions, cacheDir: string): Promise<void> {
  const key = createHash('sha256')
    .update(JSON.stringify([initdbArgs(options), options.templates ?? true]))
    .digest('hex')
    .slice(0, 16);
  const template = join(cacheDir, `template-${options.version}-${key}`);
  if (!existsSync(template)) {
    const draft = await makeOwnedScratch('draft', cacheDir);
    await initDataDirectory(draft, options);
    await dropMaps(draft);
    await rename(draft, template).catch((error) => {
      // Another process made the same template meanwhile.
      if (!existsSync(template)) throw error;
      return removeScratch(draft);
    });
  }
  await successOf(spawn('cp', ['-a', `${template}/.`, dir]));
}

/** The catalogues' free space and visibility maps are a quarter of the files. The server makes those that it needs. */
async function dropMaps(dir: string): Promise<void> {
  await successOf(spawn('find', [dir, '(', '-name', '*_fsm', '-o', '-name', '*_vm', ')', '-delete']));
}

async function dropTemplates(dir: string, version: number): Promise<void> {
  const { uid, gid } = SERVER_OWNER;
  const args = ['--single', '-D', dir, '-c', 'fsync=off', '-c', 'exit_on_error=on', 'postgres'];
  const backend = spawn(postgresProgram(version, 'postgres'), args, { uid, gid, cwd: '/' });
  backend.stdin.write(
    'UPDATE pg_database SET datistemplate = false\nDROP DATABASE template0\nDROP DATABASE template1\n',
  );
  await successOf(backend);
}

function initdbArgs({ version, checksums = true, initdbArgs: extra = [] }: InitOptions): string[] {
  // Checksums are the default from PostgreSQL 18, which is also the first to know the option that turns them off.
  const withoutChecksums = version >= 18 ? ['--no-data-checksums'] : [];
  const checksumArgs = checksums ? ['--data-checksums'] : withoutChecksums;
  return [
    `--username=${SUPERUSER}`,
    '--auth=trust',
    '--encoding=UTF8',
    '--locale=C',
    '--no-sync',
    ...checksumArgs,
    ...extra,
  ];
}
