import { mkdir, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { BackupError, messageOf } from '../errors.js';
import { diskSpace, inMib } from '../host/disk-space.js';
import { resolveExisting } from '../host/resolve-existing.js';
import { encodePath, isWithin } from '../io/path-bytes.js';
import type { Job } from '../pipeline/job.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import { refuseIfUsedBefore, rememberUse } from '../repository/host-state.js';
import { localDirectoryOf } from '../storage/open-storage.js';
import { refuseWalGPrefix } from '../storage/wal-g.js';
import type { Source, Survey } from './source.js';

/** Cautious: most clusters shrink to under a third. The disk is watched in case this one does not. */
const ASSUMED_STORED_SHARE = 0.5;
const SPACE_CHECK_INTERVAL_MS = 200;

/**
 * Refuses a place that is bad for this source, and otherwise makes the repository if it is not there yet.
 * `sharesDisk`: what it takes up is lost to the database.
 */
export async function prepareRepository(
  job: Job,
  opened: OpenedRepository,
  source: Source,
  { bytes, linkTargets }: Survey,
  isDefault: boolean,
): Promise<{ sharesDisk: boolean }> {
  const { repository, description } = opened;
  const { url } = repository.storage;
  const directory = description && localDirectoryOf(description.url);
  let sharesDisk = false;
  if (directory) {
    const { existing, real } = await resolveExisting(directory);
    const linked = await Promise.all(linkTargets.map(async (target) => (await resolveExisting(target)).real));
    refuseInsideSource(real, [...source.roots, ...linked]);
    sharesDisk = (isDefault || source.systemId !== null) && (await isOnDiskOf(source, existing));
    if (sharesDisk) await guardSharedDisk(job, existing, url, bytes);
    if (isDefault) job.warn(`no --repo was given, so the backup goes to ${url}, on the same host as what it protects`);
  }

  if (repository.secret && 'keyFile' in repository.secret) await warnIfInside(job, repository.secret.keyFile, source);

  if (!repository.gate.isOpen && !(await repository.exists())) {
    if (description) refuseIfUsedBefore(url);
    await createRepository(opened, isDefault);
  }
  await noteUse(job, opened);
  return { sharesDisk };
}

/** Only the default repository gets its parent directories made. */
export async function createRepository({ repository }: OpenedRepository, isDefault: boolean): Promise<void> {
  refuseWalGPrefix(repository.storage.url);
  if (isDefault) await mkdir(dirname(repository.storage.url), { recursive: true, mode: 0o700 });
  await repository.create();
}

export async function noteUse(job: Job, { repository, description }: OpenedRepository): Promise<void> {
  if (!description) return;
  const { url } = repository.storage;
  await rememberUse(url).catch((error: unknown) => {
    job.warn(`cannot note that this host uses ${url}, so its loss would go unnoticed: ${messageOf(error)}`);
  });
}

async function warnIfInside(job: Job, keyFile: string, { roots }: Source): Promise<void> {
  const { real } = await resolveExisting(keyFile);
  const root = roots.find((candidate) => isWithin(real, candidate));
  if (root === undefined) return;
  job.warn(`the key file ${keyFile} lies inside ${root}, so it would be lost with it; keep a copy elsewhere`);
}

export function refuseInsideSource(directory: string, roots: readonly string[]): void {
  const root = roots.find((candidate) => isWithin(directory, candidate));
  if (root === undefined) return;
  throw new BackupError(
    'REPOSITORY_UNSUITABLE',
    `the repository ${directory} lies inside ${root}, which it is to back up`,
    {
      hint: 'choose a place outside it with --repo, best on another disk or in S3',
    },
  );
}

async function isOnDiskOf({ roots }: Source, directory: string): Promise<boolean> {
  const { dev } = await stat(directory);
  const devices = await Promise.all(roots.map((root) => stat(encodePath(root)).catch(() => null)));
  return devices.some((stats) => stats?.dev === dev);
}

// PostgreSQL panics when it cannot write WAL, so a backup must never be what fills its disk.
async function guardSharedDisk(job: Job, directory: string, url: string, bytesToStore: number): Promise<void> {
  const check = async (neededBytes: number): Promise<void> => {
    const { freeBytes, reserveBytes } = await diskSpace(directory);
    if (freeBytes >= neededBytes + reserveBytes) return;
    const needs = neededBytes > 0 ? `, the backup may need ${inMib(neededBytes)}` : '';
    const facts = `${inMib(freeBytes)} is free${needs}, and ${inMib(reserveBytes)} must stay free`;
    throw new BackupError('REPOSITORY_UNSUITABLE', `${url} would leave the database's disk short of space: ${facts}`, {
      hint: 'choose another disk or an S3 bucket with --repo, or free some space',
    });
  };
  await check(bytesToStore * ASSUMED_STORED_SHARE);
  job.every(SPACE_CHECK_INTERVAL_MS, () => check(0));
}
