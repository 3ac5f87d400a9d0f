import { stat } from 'node:fs/promises';
import { BackupError } from '../../common/errors.js';
import { encodePath, isWithin, resolveExisting } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { diskSpace, inMib } from '../../linux/disk-space.js';
import { createRepository, noteUse } from '../../repository/create.js';
import { refuseIfUsedBefore } from '../../repository/host-state.js';
import type { OpenedRepository } from '../../repository/open.js';
import { localDirectoryOf } from '../../storage/open.js';
import type { Source, TreeScan } from './source/source.js';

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
  { bytes, linkTargets }: TreeScan,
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

  if (!repository.isOpen && !(await repository.exists())) {
    if (description) refuseIfUsedBefore(url);
    await createRepository(opened, isDefault);
  }
  await noteUse(job, opened);
  return { sharesDisk };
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
