/**
 * A place that keeps named, immutable objects. Implement it to bring another back end.
 *
 * Names are relative paths of letters, digits and `._-`, joined by `/`. Failures are `BackupError`s:
 * - `OBJECT_NOT_FOUND` only when the store is certainly there and the object certainly is not;
 * - `STORAGE_NOT_FOUND` when the bucket or the directory itself is missing;
 * - `STORAGE_UNAVAILABLE` when trying again may help, as when a part of the store is out of reach. A listing then fails
 *   too, and is never just shorter. The call is then repeated, with growing waits.
 */
export interface Storage {
  /** Names the place in messages and results. Never holds a secret. */
  readonly url: string;

  /** Makes the place ready for its first object, inside a bucket or parent that exists. Harmless to repeat. */
  prepare(options?: CallOptions): Promise<void>;

  /**
   * Stores `data` whole or not at all, and resolves only once it is durable. `data` may be shared memory, and is
   * reused as soon as the call settles. Storing the same bytes again succeeds.
   */
  put(name: string, data: Uint8Array, options?: PutOptions): Promise<void>;

  /** The whole object. One larger than `maxBytes` is refused with `OBJECT_DAMAGED`, without being held in memory. */
  get(name: string, options: GetOptions): Promise<Buffer>;

  /** Fills `target` from `offset` on. An object that ends too soon is `OBJECT_DAMAGED`. */
  readInto(name: string, offset: number, target: Uint8Array, options?: CallOptions): Promise<void>;

  /** Every object at any depth below `prefix`, which is empty or ends in `/`, in no particular order. */
  list(prefix: string, options?: ListOptions): AsyncIterable<StoredObject>;

  /**
   * The folders directly below `prefix`, and perhaps names that hold nothing, or null if the store cannot tell. A store that
   * names them lets a job list only what it needs of a large repository, and must heed `ListOptions.folders`.
   */
  folders?(prefix: string, options?: CallOptions): Promise<string[] | null>;

  /** Removes these objects. One that is absent is no error. */
  delete(names: readonly string[], options?: DeleteOptions): Promise<void>;

  /**
   * For a store in which a killed `put` leaves something behind, unlisted: removes that, and returns what it was. What
   * a killed `delete` took from directly below `prefix` is then gone for good.
   */
  clearUnfinished?(prefix: string, options: ClearOptions): Promise<StoredObject[]>;

  /** Whether what is deleted still takes up space, as in a bucket with versioning. False where that is not known. */
  keepsDeleted?(options?: CallOptions): Promise<boolean>;

  /** Releases sockets and descriptors. */
  close(): Promise<void>;
}

/** What every call of a `Storage` takes. */
export interface CallOptions {
  /** Ends the call promptly, with a rejection. */
  readonly signal?: AbortSignal | undefined;
}

/** What `Storage.list` is told, if the store has `folders`. */
export interface ListOptions extends CallOptions {
  /** List only the folders from the first of these to the last, one after another in the order of their names. */
  readonly folders?: readonly [first: string, last: string] | undefined;
}

/** What `Storage.put` is told about an object. */
export interface PutOptions extends CallOptions {
  /**
   * Another writer may choose this name: if it holds other bytes, fail with `OBJECT_EXISTS` and leave them.
   * Without it the caller promises that the name is its own, as a random one is.
   */
  readonly exclusive?: boolean;
  /** It will soon be deleted, so it belongs in no storage class that bills a minimum time. */
  readonly isShortLived?: boolean;
}

/** The largest object that `Storage.get` may return. */
export interface GetOptions extends CallOptions {
  readonly maxBytes: number;
}

/** What `Storage.delete` may tidy up. */
export interface DeleteOptions extends CallOptions {
  /** Nobody else writes beside these objects, so a store that has folders may remove those that become empty. */
  readonly removesFolders?: boolean;
}

/** What `Storage.clearUnfinished` may remove. */
export interface ClearOptions extends CallOptions {
  /** What was written to after this time, by the store's clock, stays. */
  readonly until: Date;
  /** Only say what would go. */
  readonly dryRun: boolean;
}

/** One object, as `Storage.list` gives it. */
export interface StoredObject {
  /** The full name, prefix included. */
  readonly name: string;
  readonly bytes: number;
  /** By the store's clock. */
  readonly modifiedAt: Date;
  /** It cannot be read now: it lies in an archive storage class, such as S3's GLACIER, and has not been brought back. */
  readonly isOffline?: boolean;
  /** The archive storage class that it lies in. Unless it is offline, it has been brought back, but only for a time. */
  readonly archiveClass?: string;
}
