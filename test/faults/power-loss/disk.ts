import { dirname } from 'node:path';
import type { Call } from './trace.js';

interface Inode {
  /** When its last change ended, unless a sync has covered that. */
  changedAt?: number;
  /** Nothing can sync a symbolic link but its directory. */
  isSymlink?: boolean;
}

/**
 * What a power loss could take, by the least that POSIX promises. A file's contents and attributes last only once it
 * was synced, also after direct writes; a name comes or goes for good only once its directory was. Linux's syncfs
 * counts as a sync of everything, so all that a test writes must lie on one file system.
 */
export class Disk {
  readonly #inodes = new Map<string, Inode>();
  /** For each directory, the paths in it that have come or gone, and when. */
  readonly #unsyncedNames = new Map<string, Map<string, number>>();

  /** `paths` are there at first, and durable. */
  constructor(paths: readonly string[]) {
    for (const path of paths) this.#inodes.set(path, {});
  }

  apply({ kind, path, from = '', isBulk, truncates, began, ended }: Call): void {
    const inode = this.#inodes.get(path);
    if (kind === 'sync') {
      for (const each of isBulk ? [...this.#inodes.keys(), ...this.#unsyncedNames.keys()] : [path])
        this.#sync(each, began);
    } else if (kind === 'change' || (truncates && inode)) {
      if (inode && !inode.isSymlink) inode.changedAt = ended;
    } else if (kind === 'remove') {
      this.#setName(path, undefined, ended);
      this.#unsyncedNames.delete(path);
    } else if (kind === 'link' || kind === 'rename') {
      this.#setName(path, this.#inodes.get(from), ended);
      if (kind === 'rename') this.#setName(from, undefined, ended);
    } else if (kind !== 'acknowledge' && !inode) {
      this.#setName(path, { isSymlink: kind === 'symlink' }, ended);
    }
  }

  get paths(): string[] {
    return [...this.#inodes.keys()].sort();
  }

  has(path: string): boolean {
    return this.#inodes.has(path);
  }

  /** Whether it is there, or may be again after a power loss. */
  mayHave(path: string): boolean {
    return this.has(path) || this.#isNameUnsynced(path);
  }

  hasUnsyncedContents(path: string): boolean {
    return this.#inodes.get(path)?.changedAt !== undefined;
  }

  /** Whether it is there, and will be, as it is, after a power loss. */
  isDurable(path: string): boolean {
    for (let at = path; at !== dirname(at); at = dirname(at)) if (this.#isNameUnsynced(at)) return false;
    return this.has(path) && !this.hasUnsyncedContents(path);
  }

  /** The paths that match, and that a power loss could take away, change or bring back. */
  atRisk(pattern: RegExp): string[] {
    const unsynced = [...this.#unsyncedNames.values()].flatMap((names) => [...names.keys()]);
    const paths = new Set([...this.#inodes.keys(), ...unsynced]);
    return [...paths].filter((path) => pattern.test(path) && !this.isDurable(path));
  }

  /** A sync covers only what had ended when it began. */
  #sync(path: string, began: number): void {
    const inode = this.#inodes.get(path);
    if (inode?.changedAt !== undefined && inode.changedAt < began) inode.changedAt = undefined;
    const names = this.#unsyncedNames.get(path);
    for (const [name, at] of names ?? []) if (at < began) names?.delete(name);
  }

  #isNameUnsynced(path: string): boolean {
    return this.#unsyncedNames.get(dirname(path))?.has(path) ?? false;
  }

  #setName(path: string, inode: Inode | undefined, at: number): void {
    if (inode) this.#inodes.set(path, inode);
    else this.#inodes.delete(path);
    const directory = dirname(path);
    this.#unsyncedNames.set(directory, (this.#unsyncedNames.get(directory) ?? new Map()).set(path, at));
  }
}
