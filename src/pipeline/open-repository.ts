import { BackupError } from '../errors.js';
import type { IoChoice } from '../io/direct-file.js';
import { defaultRepositoryPath } from '../repository/host-state.js';
import { Repository } from '../repository/repository.js';
import { localDirectoryOf, openForeignStorage, openStorage, type StorageDescription } from '../storage/open-storage.js';
import { parseStorageUrl, placeOf } from '../storage/storage-url.js';
import { explainWalGPrefix } from '../storage/wal-g.js';
import type { JobTuning, Tuning } from './budget.js';
import type { Job } from './job.js';
import { type KeyOptions, type RepositoryInput, resolveRepository } from './repository-input.js';

export interface OpenedRepository {
  readonly repository: Repository;
  /** How another thread opens the same storage; null for the caller's own. */
  readonly description: StorageDescription | null;
  readonly optional: boolean;
}

/** Opens a repository's storage until the job ends. Nothing is read from it yet. */
export async function openRepository(
  job: Job,
  input: RepositoryInput | undefined,
  options: KeyOptions & { readonly io?: IoChoice | undefined },
  conduct: Omit<StorageDescription, 'url' | 'io'> = {},
): Promise<OpenedRepository> {
  const aboutWalG = input === undefined && explainWalGPrefix();
  if (aboutWalG) job.warn(aboutWalG);
  const { place, secret, optional } = resolveRepository(input ?? defaultRepositoryPath(), options);
  if (typeof place !== 'string') {
    const storage = openForeignStorage(place, conduct, job.warn);
    job.defer(() => storage.close());
    return { repository: new Repository(storage, job.signal, secret, job.warn), description: null, optional };
  }
  // `direct` is a demand about the database's files. A repository may be wherever the user has room.
  const description: StorageDescription = {
    ...conduct,
    url: place,
    io: options.io === 'buffered' ? 'buffered' : 'auto',
  };
  const storage = await openStorage(description, { onWarning: job.warn });
  job.defer(() => storage.close());
  return { repository: new Repository(storage, job.signal, secret, job.warn), description, optional };
}

/** Opens those that a command names, in order. Opening sends nothing, so what fails here is a mistake in the command. */
export async function openDistinct<Item>(
  items: readonly Item[],
  open: (item: Item, number: number) => Promise<OpenedRepository>,
): Promise<OpenedRepository[]> {
  const all: OpenedRepository[] = [];
  for (const [number, item] of items.entries()) {
    const opened = await open(item, number);
    refuseRepeat(
      opened.repository,
      all.map(({ repository }) => repository),
    );
    all.push(opened);
  }
  return all;
}

/** Its path if it is a directory, as a list of one. */
export function directoryOf({ description }: OpenedRepository): string[] {
  const location = description && parseStorageUrl(description.url);
  return location?.kind === 'directory' ? [location.path] : [];
}

/** What the lanes are planned from, for a job that uses these repositories. None stands for the default one. */
export function tuningWith(tuning: Tuning, inputs: readonly (RepositoryInput | undefined)[] = []): JobTuning {
  const isDirectory = (input: RepositoryInput | undefined): boolean => {
    if (input === undefined) return true;
    const { place } = resolveRepository(input, {});
    return typeof place === 'string' && localDirectoryOf(place) !== null;
  };
  return { ...tuning, isLocal: tuning.maxMemory !== undefined && inputs.every(isDirectory) };
}

/** Throws if `repository` is one of those that the command named before it, however it is spelled. */
export function refuseRepeat({ storage: { url } }: Repository, earlier: readonly Repository[]): void {
  if (!earlier.some(({ storage }) => placeOf(storage.url) === placeOf(url))) return;
  throw new BackupError('USAGE', `the repository ${url} is given twice`, { hint: 'name each repository once' });
}
