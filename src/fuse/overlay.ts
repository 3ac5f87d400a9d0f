// A file system that shows the directory which it is mounted over. It does to those files what it is asked, and lets a
// `Backing` step in for the ones whose contents are not all there.
import * as fs from 'node:fs';
import { constants as osConstants } from 'node:os';
import { promisify } from 'node:util';
import { decodePath, encodePath } from '../common/paths.js';
import { writeAll } from '../io/write-all.js';
import { bytesBeneath, type Covered } from './beneath.js';
import { nativeFuse, succeeded } from './native.js';
import { type Node, Nodes } from './nodes.js';
import { type Operations, readBuffer } from './session.js';
import type { Attributes, Request } from './wire.js';
import * as wire from './wire.js';

const { O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR } = fs.constants;
const { ENOENT, EOPNOTSUPP } = osConstants.errno;
const DIRENT_TYPES = { directory: 4, file: 8, link: 10 };
const PERMISSION_BITS = 0o777;
/** One descriptor serves all who open a file. */
const OWNER_READ_WRITE = 0o600;
const WRITE_HEADER_BYTES = 40;
const [readFrom, fsync] = [promisify(fs.read), promisify(fs.fsync)];

/** Each call is given the plain operation, and runs it when the file is ready for it. */
export interface PartialFile {
  read<Result>(offset: number, bytes: number, read: () => Promise<Result>): Promise<Result>;
  write(offset: number, bytes: number, write: () => void): Promise<void>;
  truncate(bytes: number, truncate: () => void): Promise<void>;
  sync(sync: () => Promise<void>): Promise<void>;
  unlink(unlink: () => void): void;
}

/** Files go by their locations as stored. */
export interface Backing {
  /** If not, a sync does nothing. */
  readonly isDurable: boolean;
  /** From where a file is shown to where it is stored, in the same directory. */
  readonly aliases: ReadonlyMap<string, string>;
  readonly hidden: ReadonlySet<string>;
  partialAt(location: string): PartialFile | undefined;
  /** Makes ordinary files of all at or below `location`, which is about to get another name or another file. */
  settle(location: string): Promise<void>;
  attributesOf(location: string, stats: fs.BigIntStats): Attributes;
}

interface OpenFile {
  readonly fd: number;
  readonly partial: PartialFile | undefined;
  count: number;
}

export class Overlay implements Operations {
  readonly #covered: Covered;
  readonly #backing: Backing;
  readonly #nodes = new Nodes<OpenFile>();
  readonly #listings = new Map<number, [name: string, type: number][]>();
  #nextListing = 1;

  constructor(covered: Covered, backing: Backing) {
    this.#covered = covered;
    this.#backing = backing;
  }

  init({ body }: Request): Buffer {
    return wire.initReply(body);
  }

  statfs(): Buffer {
    return wire.statfsReply(fs.statfsSync(this.#beneath(this.#covered.point)));
  }

  lookup({ node, body }: Request): Buffer {
    return this.#enter(node, wire.namesAt(body, 0)[0]);
  }

  forget({ node, body }: Request): void {
    this.#nodes.forget(node, wire.numberAt(body, 0));
  }

  batchForget({ body }: Request): void {
    for (let at = 8; at < body.length; at += 16)
      this.#nodes.forget(wire.numberAt(body, at), wire.numberAt(body, at + 8));
  }

  getattr({ node }: Request): Buffer {
    const { open, path } = this.#nodes.at(node);
    if (open && path === null) return wire.attributesReply(fs.fstatSync(open.fd, { bigint: true }));
    const location = this.#locate(node);
    const stats = open
      ? fs.fstatSync(open.fd, { bigint: true })
      : fs.lstatSync(this.#beneath(location), { bigint: true });
    return wire.attributesReply(this.#backing.attributesOf(location, stats));
  }

  async setattr(request: Request): Promise<Buffer> {
    const node = this.#nodes.at(request.node);
    const { size, mode, uid, gid, mtime } = wire.changesOf(request.body);
    if (size !== undefined) {
      const { fd, partial } = this.#hold(node);
      const truncate = (): void => fs.ftruncateSync(fd, size);
      try {
        await (partial ? partial.truncate(size, truncate) : truncate());
      } finally {
        this.release(request);
      }
    }
    if (node.path !== null) {
      const path = this.#beneath(this.#locate(node.id));
      if (uid >= 0 || gid >= 0) fs.lchownSync(path, uid, gid);
      // The kernel asks that of no link.
      if (mode !== undefined) fs.chmodSync(path, (mode & PERMISSION_BITS) | OWNER_READ_WRITE);
      if (mtime !== undefined) fs.lutimesSync(path, mtime, mtime);
    }
    return this.getattr(request);
  }

  readlink({ node }: Request): Buffer {
    return fs.readlinkSync(this.#beneath(this.#locate(node)), 'buffer');
  }

  symlink(request: Request): Promise<Buffer> {
    const [name, target] = wire.namesAt(request.body, 0);
    return this.#make(request, name, null, (path) => fs.symlinkSync(encodePath(target), path));
  }

  mkdir(request: Request): Promise<Buffer> {
    const { body } = request;
    return this.#make(request, wire.namesAt(body, 8)[0], body.readUInt32LE(0), (path) => fs.mkdirSync(path, 0o700));
  }

  async create(request: Request): Promise<Buffer> {
    const { body } = request;
    const make = (path: Buffer): void => fs.closeSync(fs.openSync(path, O_CREAT | O_EXCL, OWNER_READ_WRITE));
    const entry = await this.#make(request, wire.namesAt(body, 16)[0], body.readUInt32LE(4), make);
    return Buffer.concat([entry, this.open({ ...request, node: wire.numberAt(entry, 0) })]);
  }

  unlink({ node, body }: Request): void {
    const [name] = wire.namesAt(body, 0);
    const location = this.#locate(node, name);
    const unlink = (): void => fs.unlinkSync(this.#beneath(location));
    const partial = this.#backing.partialAt(location);
    if (partial) partial.unlink(unlink);
    else unlink();
    this.#nodes.remove(this.#nodes.at(node), name);
  }

  rmdir({ node, body }: Request): void {
    const [name] = wire.namesAt(body, 0);
    fs.rmdirSync(this.#beneath(this.#locate(node, name)));
    this.#nodes.remove(this.#nodes.at(node), name);
  }

  async rename({ node, body }: Request): Promise<void> {
    const [newParent, [name, newName]] = [wire.numberAt(body, 0), wire.namesAt(body, 8)];
    await Promise.all(
      [this.#locate(node, name), this.#locate(newParent, newName)].map((one) => this.#backing.settle(one)),
    );
    fs.renameSync(this.#beneath(this.#locate(node, name)), this.#beneath(this.#locate(newParent, newName)));
    this.#nodes.move(this.#nodes.at(node), name, this.#nodes.at(newParent), newName);
  }

  open({ node }: Request): Buffer {
    this.#hold(this.#nodes.at(node));
    return wire.openReply(0, true);
  }

  release(request: Request): void {
    const node = this.#nodes.at(request.node);
    const open = node.open as OpenFile;
    if (--open.count > 0) return;
    node.open = undefined;
    fs.closeSync(open.fd);
  }

  async read({ node, body }: Request): Promise<Buffer> {
    const { offset, bytes } = wire.rangeOf(body);
    const { fd, partial } = this.#opened(node);
    const read = async (): Promise<Buffer> => {
      const data = readBuffer(bytes);
      // The kernel takes a short reply for the end of the file.
      for (let filled = 0; filled < bytes; ) {
        const { bytesRead } = await readFrom(fd, data, filled, bytes - filled, offset + filled);
        if (bytesRead === 0) return data.subarray(0, filled);
        filled += bytesRead;
      }
      return data;
    };
    return partial ? partial.read(offset, bytes, read) : read();
  }

  async write({ node, body }: Request): Promise<Buffer> {
    const { offset, bytes } = wire.rangeOf(body);
    const { fd, partial } = this.#opened(node);
    const write = (): void => writeAll(fd, body.subarray(WRITE_HEADER_BYTES), offset);
    await (partial ? partial.write(offset, bytes, write) : write());
    return wire.writeReply(bytes);
  }

  /** It only reserves space, which changes no byte. */
  fallocate({ node, body }: Request): void {
    const [offset, bytes, mode] = [wire.numberAt(body, 8), wire.numberAt(body, 16), body.readUInt32LE(24)];
    succeeded(mode > 1 ? -EOPNOTSUPP : nativeFuse().fallocate(this.#opened(node).fd, mode, offset, bytes), 'fallocate');
  }

  async fsync({ node }: Request): Promise<void> {
    const { fd, partial } = this.#opened(node);
    if (this.#backing.isDurable) await (partial ? partial.sync(() => fsync(fd)) : fsync(fd));
  }

  opendir(): Buffer {
    return wire.openReply(this.#nextListing++, false);
  }

  readdir({ node, body }: Request): Buffer {
    const { handle, offset, bytes } = wire.rangeOf(body);
    if (offset === 0) this.#listings.set(handle, this.#list(this.#locate(node)));
    return wire.listingReply(this.#listings.get(handle) ?? [], offset, bytes);
  }

  releasedir({ body }: Request): void {
    this.#listings.delete(wire.numberAt(body, 0));
  }

  async fsyncdir({ node }: Request): Promise<void> {
    if (!this.#backing.isDurable) return;
    const fd = fs.openSync(this.#beneath(this.#locate(node)), O_RDONLY | O_NOFOLLOW);
    await fsync(fd).finally(() => fs.closeSync(fd));
  }

  /** Where a node is stored, or a name in it. */
  #locate(node: number, name?: string): string {
    const { path } = this.#nodes.at(node);
    if (path === null) succeeded(-ENOENT, 'lookup');
    const shown = `${this.#covered.point}${path}${name === undefined ? '' : `/${name}`}`;
    return this.#backing.aliases.get(shown) ?? shown;
  }

  #beneath(location: string): Buffer {
    return bytesBeneath([this.#covered], location);
  }

  #enter(parent: number, name: string): Buffer {
    const location = this.#locate(parent, name);
    const isHidden = this.#backing.hidden.has(location);
    const stats = !isHidden && fs.lstatSync(this.#beneath(location), { bigint: true, throwIfNoEntry: false });
    if (!stats) return wire.entryReply(0);
    const { id } = this.#nodes.lookUp(this.#nodes.at(parent), name);
    return wire.entryReply(id, this.#backing.attributesOf(location, stats));
  }

  async #make(request: Request, name: string, mode: number | null, make: (path: Buffer) => void): Promise<Buffer> {
    await this.#backing.settle(this.#locate(request.node, name));
    const path = this.#beneath(this.#locate(request.node, name));
    make(path);
    if (mode !== null) fs.chmodSync(path, (mode & PERMISSION_BITS) | OWNER_READ_WRITE);
    if (process.geteuid?.() === 0) fs.lchownSync(path, request.uid, request.gid);
    return this.#enter(request.node, name);
  }

  #hold(node: Node<OpenFile>): OpenFile {
    if (!node.open) {
      const location = this.#locate(node.id);
      const fd = fs.openSync(this.#beneath(location), O_RDWR | O_NOFOLLOW);
      node.open = { fd, partial: this.#backing.partialAt(location), count: 0 };
    }
    node.open.count++;
    return node.open;
  }

  #opened(node: number): OpenFile {
    return this.#nodes.at(node).open as OpenFile;
  }

  #list(directory: string): [string, number][] {
    const { aliases, hidden } = this.#backing;
    const shownAs = new Map([...aliases].map(([shown, stored]) => [stored, shown.slice(directory.length + 1)]));
    const entries = ['.', '..'].map((name): [string, number] => [name, DIRENT_TYPES.directory]);
    for (const entry of fs.readdirSync(this.#beneath(directory), { withFileTypes: true, encoding: 'latin1' })) {
      const name = decodePath(Buffer.from(entry.name, 'latin1'));
      const type = entry.isDirectory() ? 'directory' : entry.isSymbolicLink() ? 'link' : 'file';
      const location = `${directory}/${name}`;
      if (!hidden.has(location)) entries.push([shownAs.get(location) ?? name, DIRENT_TYPES[type]]);
    }
    return entries;
  }
}
