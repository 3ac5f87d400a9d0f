import { execFileSync } from 'node:child_process';
import { existsSync, lstatSync, mkdirSync, readdirSync, realpathSync } from 'node:fs';
import { userInfo } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';

const OLDEST_POSTGRES = 13;
const NEWEST_POSTGRES = 19;
/** The newest that Debian or conda-forge has, with all its programs. */
export const NEWEST_PACKAGED_POSTGRES = 18;

const DEBIAN_POSTGRES_DIRECTORY = '/usr/lib/postgresql';

let installations: Map<number, string> | undefined;

/** The major versions to test, oldest first: those in DIRECT_BACKUP_TEST_POSTGRES, else all that are installed. */
export function postgresVersions(): number[] {
  const asked = process.env.DIRECT_BACKUP_TEST_POSTGRES;
  const versions = asked ? asked.split(',').map(Number) : [...findPostgres().keys()];
  if (!versions.every(isSupported)) {
    throw new Error(
      `DIRECT_BACKUP_TEST_POSTGRES is "${asked}": list major versions from ${OLDEST_POSTGRES} to ${NEWEST_POSTGRES}, such as 13,15,18`,
    );
  }
  return [...new Set(versions)].sort((a, b) => a - b);
}

/** What a test takes when any version will do: the newest that has its own client programs, or else the newest. */
export function defaultVersion(versions = postgresVersions()): number {
  return versions.findLast(hasClientPrograms) ?? Math.max(...versions);
}

/** Whether the installation has the programs that work on no other version, such as pg_basebackup and pg_waldump. */
export function hasClientPrograms(version: number): boolean {
  return version <= NEWEST_PACKAGED_POSTGRES || existsSync(postgresProgram(version, 'pg_basebackup'));
}

/** The path of one of PostgreSQL's programs, in the given major version. */
export function postgresProgram(version: number, program: string): string {
  const directory = findPostgres().get(version);
  if (!directory)
    throw new Error(
      `PostgreSQL ${version} is not installed: DIRECT_BACKUP_TEST_POSTGRES=${version} npm test installs it`,
    );
  return join(directory, program);
}

/** The directory of programs of each installed major version. */
export function findPostgres({ again = false } = {}): Map<number, string> {
  if (installations && !again) return installations;
  const onPath = findOnPath('initdb');
  const candidates = [
    ...(onPath ? [dirname(realpathSync(onPath))] : []),
    ...binDirectoriesIn(DEBIAN_POSTGRES_DIRECTORY),
    ...binDirectoriesIn(toolsDirectory()),
  ];
  installations = new Map();
  for (const directory of candidates) {
    // Client packages fill the same directories without bringing a server.
    if (!existsSync(join(directory, 'postgres'))) continue;
    const banner = execFileSync(join(directory, 'postgres'), ['--version'], { encoding: 'utf8' });
    const version = Number(/\d+/.exec(banner)?.[0]);
    if (isSupported(version) && !installations.has(version)) installations.set(version, directory);
  }
  return installations;
}

export function findMinio(): string | undefined {
  return findOnPath('minio') ?? [join(toolsDirectory(), 'minio/bin/minio')].find((path) => existsSync(path));
}

export function findSeaweed(): string | undefined {
  return findOnPath('weed') ?? [join(toolsDirectory(), 'seaweedfs/bin/weed')].find((path) => existsSync(path));
}

export function findAzurite(): string | undefined {
  const main = join(toolsDirectory(), 'azurite/node_modules/azurite/dist/src/blob/main.js');
  return existsSync(main) ? main : undefined;
}

export function findOnPath(program: string): string | undefined {
  const directories = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  return directories.map((directory) => join(directory, program)).find((path) => existsSync(path));
}

/** Not under the home directory, which the user that runs root's servers cannot enter. */
export function toolsDirectory(): string {
  return ownDirectory(process.env.DIRECT_BACKUP_TEST_TOOLS || `/var/tmp/direct-backup-tools-${userInfo().uid}`);
}

/** Makes `path`, or checks that nobody else did: anyone can plant programs under a predictable name in /var/tmp. */
export function ownDirectory(path: string): string {
  mkdirSync(path, { recursive: true, mode: 0o755 });
  const stats = lstatSync(path);
  if (!stats.isDirectory() || stats.uid !== userInfo().uid || stats.mode & 0o022) {
    throw new Error(`${path} must be a directory that you own and only you can write to: remove it, or choose another`);
  }
  return resolve(path);
}

function binDirectoriesIn(parent: string): string[] {
  return existsSync(parent) ? readdirSync(parent).map((name) => join(parent, name, 'bin')) : [];
}

function isSupported(version: number): boolean {
  return Number.isInteger(version) && version >= OLDEST_POSTGRES && version <= NEWEST_POSTGRES;
}
