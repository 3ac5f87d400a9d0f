import type { IoChoice } from '../io/direct-file.js';
import type { Job } from '../job/job.js';
import { localDirectoryOf, openCustomStorage, openStorage, type StorageDescription } from '../storage/open.js';
import type { Storage } from '../storage/storage.js';
import { explainWalGPrefix } from '../storage/wal-g.js';
import { defaultRepositoryPath } from './host-state.js';
import { type KeyOptions, type RepositoryInput, resolveRepository } from './input.js';
import { Repository } from './repository.js';

export interface OpenedRepository {
  readonly repository: Repository;
  /** How another thread opens the same storage; null for the caller's own. */
  readonly description: StorageDescription | null;
  readonly optional: boolean;
}

export type OpenOptions = KeyOptions & { readonly io?: IoChoice | undefined; readonly kept?: KeptStorages | undefined };

/** Remote storages that stay open, with their connections, until the process ends. */
export interface KeptStorages {
  readonly byUrl: Map<string, Storage>;
  readonly onWarning: (warning: string) => void;
}

/** A retry policy, and the rate caps. */
export type StoragePolicy = Omit<StorageDescription, 'url' | 'io'>;

/** Opens a repository's storage until the job ends. Nothing is read from it yet. */
export async function openRepository(
  job: Job,
  input: RepositoryInput | undefined,
  options: OpenOptions,
  policy: StoragePolicy = {},
): Promise<OpenedRepository> {
  const aboutWalG = input === undefined && explainWalGPrefix();
  if (aboutWalG) job.warn(aboutWalG);
  const { place, secret, optional } = resolveRepository(input ?? defaultRepositoryPath(), options);
  if (typeof place !== 'string') {
    const storage = openCustomStorage(place, policy, job.warn);
    job.defer(() => storage.close());
    return { repository: new Repository(storage, job.signal, secret, job.warn), description: null, optional };
  }
  // `direct` is a demand about the database's files. A repository may be wherever the user has space.
  const description: StorageDescription = {
    ...policy,
    url: place,
    io: options.io === 'buffered' ? 'buffered' : 'auto',
  };
  const kept = options.kept && localDirectoryOf(place) === null ? options.kept : undefined;
  const storage = kept?.byUrl.get(place) ?? (await openStorage(description, kept ?? { onWarning: job.warn }));
  if (kept) kept.byUrl.set(place, storage);
  else job.defer(() => storage.close());
  return { repository: new Repository(storage, job.signal, secret, job.warn), description, optional };
}

/** Its path if it is a directory, as a list of one. */
export function directoryOf({ description }: OpenedRepository): string[] {
  const directory = description && localDirectoryOf(description.url);
  return directory ? [directory] : [];
}
