import { FrameCodec } from '../codec/frame-codec.js';
import { BackupError, hasCode } from '../common/errors.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { isMissing, mustExist } from '../repository/format/damage.js';
import { WAL_PREFIX, walObjectName, walPrefix } from '../repository/format/layout.js';
import { firstFrameEnd, resealObject } from '../repository/format/whole-object.js';
import type { Repository } from '../repository/repository.js';
import { foldersInUse } from '../storage/large-listings.js';
import { checkWalName } from './file.js';
import type { ArchivedFile } from './folder.js';
import { ArchiveListing } from './listing.js';
import {
  decodeWalInfo,
  decodeWalObject,
  type EncodedWal,
  encodeWalFile,
  WAL_OBJECT_BYTES_MAX,
  type WalInfo,
} from './object.js';

export type { WalInfo };
export type StoreOutcome = 'stored' | 'present';

/** Enough for the first frame of most files; a longer one takes a second request. */
const INFO_BYTES_USUAL = 2048;

/** The archived WAL of one source and major version. That the repository exists is for the caller to check. */
export class WalArchive {
  readonly #repository: Repository;
  readonly #source: string;
  readonly #version: number;
  readonly #codec = new FrameCodec();
  /** Where `readEncoded` decodes, between one await and the next. */
  #scratch: Buffer | undefined;

  constructor(repository: Repository, source: string, version: number) {
    this.#repository = repository;
    this.#source = source;
    this.#version = version;
  }

  /** Of a large archive it lists only a little, until it is asked for more. */
  open(): Promise<ArchiveListing> {
    return ArchiveListing.open(this.#repository, walPrefix(this.#source, this.#version));
  }

  /** All of it. */
  async list(): Promise<ArchiveListing> {
    return (await this.open()).list();
  }

  objectOf(name: string): string {
    return walObjectName(this.#source, this.#version, checkWalName(name));
  }

  /** Reads only the start of the object. Null when the file is certainly absent. */
  async readInfo(name: string, listed?: ArchivedFile): Promise<WalInfo | null> {
    const object = this.objectOf(name);
    const { storage, signal, cache } = this.#repository;
    const decode = (start: Buffer): WalInfo => decodeWalInfo(object, this.#repository.key, start);
    if (listed && cache) {
      return this.#repository
        .readFirstFrame({ ...listed, name: object }, INFO_BYTES_USUAL, decode)
        .catch((error: unknown) => (isMissing(error) ? null : Promise.reject(error)));
    }
    const usual = Buffer.alloc(INFO_BYTES_USUAL);
    const start = await unlessAbsent(
      object,
      storage.readInto(object, 0, usual, { signal }).then(
        () => usual,
        (error: unknown) => {
          // It is shorter than that.
          if (hasCode(error, 'OBJECT_DAMAGED')) return storage.get(object, { signal, maxBytes: usual.length });
          throw error;
        },
      ),
    );
    if (!start) return null;
    const end = firstFrameEnd(start);
    return decode(end > start.length ? await this.#repository.readStart(object, end) : start);
  }

  /** The whole file, verified, in `target` if it fits there. Null when it is certainly absent. */
  async read(name: string, target?: Buffer): Promise<Buffer | null> {
    return (await this.#load(name, target))?.content ?? null;
  }

  /** A file that must be there, verified, as `store` takes it. */
  async readEncoded(name: string): Promise<EncodedWal> {
    const object = this.objectOf(name);
    const { storage, signal, key } = this.#repository;
    const stored = await mustExist(object, storage.get(object, { signal, maxBytes: WAL_OBJECT_BYTES_MAX }));
    const data = key ? resealObject(object, stored, key, null) : stored;
    const { info, content } = decodeWalObject(object, null, data, this.#codec, this.#scratch);
    if (content.length > (this.#scratch?.length ?? 0)) this.#scratch = content;
    return { name, hash: info.hash, data };
  }

  /** Archives one of the cluster's WAL files. */
  async storeFrom(cluster: DataDirectory, path: string): Promise<StoreOutcome> {
    const encoding = { source: this.#source, version: this.#version, codec: this.#codec };
    return this.store((await encodeWalFile(cluster, path, encoding)).encoded);
  }

  /** Never overwrites. A name that is taken is `present` only if its object can be read and has the same content. */
  async store({ name, hash, data }: EncodedWal): Promise<StoreOutcome> {
    const { storage, signal, key } = this.#repository;
    const object = this.objectOf(name);
    try {
      await storage.put(object, key ? resealObject(object, data, null, key) : data, { exclusive: true, signal });
      return 'stored';
    } catch (error) {
      if (!hasCode(error, 'OBJECT_EXISTS')) throw error;
    }
    const stored = await this.#load(name).catch((error: unknown) => {
      if (!(error instanceof BackupError) || error.code !== 'OBJECT_DAMAGED') throw error;
      const hint = 'move that object out of the repository; the next attempt then stores the file afresh';
      throw new BackupError(error.code, `cannot archive ${name}: ${error.message}`, { hint, cause: error });
    });
    if (stored?.info.hash === hash) return 'present';
    if (!stored) {
      const message = `cannot archive ${name}: ${object} was deleted while it was being compared`;
      throw new BackupError('STORAGE_UNAVAILABLE', message, { hint: 'run it again' });
    }
    throw new BackupError(
      'WAL_CONFLICT',
      `${name} is already in ${storage.url} with other content, archived at ${stored.info.archivedAt}`,
      {
        hint:
          'two servers archive as one source (a second primary, a clone, or a standby with archive_mode=always); ' +
          'stop the wrong one, or give each its own --source',
      },
    );
  }

  async #load(name: string, target?: Buffer): Promise<{ info: WalInfo; content: Buffer } | null> {
    const object = this.objectOf(name);
    const { storage, signal } = this.#repository;
    const data = await unlessAbsent(object, storage.get(object, { signal, maxBytes: WAL_OBJECT_BYTES_MAX }));
    return data && decodeWalObject(object, this.#repository.key, data, this.#codec, target);
  }
}

export interface ListedArchive {
  readonly source: string;
  readonly version: number;
  readonly listing: ArchiveListing;
}

/** Every archive in the repository that holds a file, but those of the `known` sources. Each is as `open` gives it. */
export async function findArchives(repository: Repository, known: Iterable<string> = []): Promise<ListedArchive[]> {
  const archives: ListedArchive[] = [];
  for (const source of await foldersInUse(repository, WAL_PREFIX, new Set(known))) {
    for (const major of await foldersInUse(repository, `${WAL_PREFIX}${source}/`)) {
      const version = Number(major);
      const listing = /^(0|[1-9]\d{0,8})$/.test(major) && (await new WalArchive(repository, source, version).open());
      if (listing && !listing.isEmpty) archives.push({ source, version, listing });
    }
  }
  return archives;
}

/** The same with all their files. */
export async function listArchives(repository: Repository, known: Iterable<string> = []): Promise<ListedArchive[]> {
  const archives = await findArchives(repository, known);
  for (const { listing } of archives) await listing.list();
  return archives;
}

function unlessAbsent(object: string, read: Promise<Buffer>): Promise<Buffer | null> {
  return mustExist(
    object,
    read.catch((error: unknown) => {
      if (hasCode(error, 'OBJECT_NOT_FOUND')) return null;
      throw error;
    }),
  );
}
