// FUSE's messages, as in linux/fuse.h at version 7.31, on a little-endian machine.
import type { BigIntStats, StatsFs } from 'node:fs';
import { decodePath, encodePath } from '../common/paths.js';

export const OPCODES = {
  lookup: 1,
  forget: 2,
  getattr: 3,
  setattr: 4,
  readlink: 5,
  symlink: 6,
  mkdir: 9,
  unlink: 10,
  rmdir: 11,
  rename: 12,
  open: 14,
  read: 15,
  write: 16,
  statfs: 17,
  release: 18,
  fsync: 20,
  init: 26,
  opendir: 27,
  readdir: 28,
  releasedir: 29,
  fsyncdir: 30,
  create: 35,
  batchForget: 42,
  fallocate: 43,
} as const;

export const WRITE_BYTES_MAX = 128 * 1024;
const REQUEST_HEADER_BYTES = 40;
const REPLY_HEADER_BYTES = 16;
const ATTRIBUTES_BYTES = 88;
const DIRENT_HEADER_BYTES = 24;
/** Every change goes through the kernel, so what it has cached stays true. */
const VALID_SECONDS = 86_400n;
const NS_PER_SECOND = 1_000_000_000n;
const INIT_FLAGS = { asyncRead: 1, bigWrites: 1 << 5, parallelDirops: 1 << 18 };
const BACKGROUND_REQUESTS_MAX = 256;
const KEEP_CACHE = 2;
const CHANGES = { mode: 1, uid: 2, gid: 4, size: 8, mtime: 32, mtimeIsNow: 256 };

export interface Request {
  readonly opcode: number;
  readonly unique: bigint;
  readonly node: number;
  readonly uid: number;
  readonly gid: number;
  readonly body: Buffer;
}

export type Attributes = Pick<BigIntStats, 'ino' | 'size' | 'mtimeNs' | 'ctimeNs' | 'mode' | 'nlink' | 'uid' | 'gid'>;

/** It shares no memory with `message`. */
export function decodeRequest(message: Buffer): Request {
  return {
    opcode: message.readUInt32LE(4),
    unique: message.readBigUInt64LE(8),
    node: numberAt(message, 16),
    uid: message.readUInt32LE(24),
    gid: message.readUInt32LE(28),
    body: Buffer.from(message.subarray(REQUEST_HEADER_BYTES)),
  };
}

export function numberAt(body: Buffer, at: number): number {
  return body.readUInt32LE(at) + body.readUInt32LE(at + 4) * 2 ** 32;
}

/** The two names from `at` on. The second is empty if there is only one. */
export function namesAt(body: Buffer, at: number): [string, string] {
  const end = body.indexOf(0, at);
  return [decodePath(body.subarray(at, end)), decodePath(body.subarray(end + 1, -1))];
}

/** Of a read, a write or a listing. */
export function rangeOf(body: Buffer): { handle: number; offset: number; bytes: number } {
  return { handle: numberAt(body, 0), offset: numberAt(body, 8), bytes: body.readUInt32LE(16) };
}

/** What a setattr asks for. An owner of -1 stays as it is. */
export function changesOf(body: Buffer): { size?: number; mode?: number; uid: number; gid: number; mtime?: number } {
  const has = (change: number): boolean => (body.readUInt32LE(0) & change) !== 0;
  const mtime = has(CHANGES.mtimeIsNow) ? Date.now() / 1000 : numberAt(body, 40) + body.readUInt32LE(60) / 1e9;
  return {
    ...(has(CHANGES.size) && { size: numberAt(body, 16) }),
    ...(has(CHANGES.mode) && { mode: body.readUInt32LE(68) }),
    ...(has(CHANGES.mtime) && { mtime }),
    uid: has(CHANGES.uid) ? body.readUInt32LE(76) : -1,
    gid: has(CHANGES.gid) ? body.readUInt32LE(80) : -1,
  };
}

export function replyHeader(unique: bigint, errno: number, bodyBytes: number): Buffer {
  const header = Buffer.allocUnsafe(REPLY_HEADER_BYTES);
  header.writeUInt32LE(REPLY_HEADER_BYTES + bodyBytes, 0);
  header.writeInt32LE(-errno, 4);
  header.writeBigUInt64LE(unique, 8);
  return header;
}

export function initReply(body: Buffer): Buffer {
  const reply = Buffer.alloc(64);
  const wanted = INIT_FLAGS.asyncRead | INIT_FLAGS.bigWrites | INIT_FLAGS.parallelDirops;
  for (const [i, word] of [7, 31, body.readUInt32LE(8), body.readUInt32LE(12) & wanted].entries())
    reply.writeUInt32LE(word, 4 * i);
  reply.writeUInt16LE(BACKGROUND_REQUESTS_MAX, 16);
  reply.writeUInt16LE(BACKGROUND_REQUESTS_MAX, 18);
  reply.writeUInt32LE(WRITE_BYTES_MAX, 20);
  return reply;
}

/** Without attributes, and with node 0, it says that there is no such name. */
export function entryReply(node: number, attributes?: Attributes): Buffer {
  const reply = Buffer.alloc(40 + ATTRIBUTES_BYTES);
  for (const [i, value] of [BigInt(node), 0n, VALID_SECONDS, VALID_SECONDS].entries())
    reply.writeBigUInt64LE(value, 8 * i);
  if (attributes) writeAttributes(reply, 40, attributes);
  return reply;
}

export function attributesReply(attributes: Attributes): Buffer {
  const reply = Buffer.alloc(16 + ATTRIBUTES_BYTES);
  reply.writeBigUInt64LE(VALID_SECONDS);
  writeAttributes(reply, 16, attributes);
  return reply;
}

export function openReply(handle: number, keepsCache: boolean): Buffer {
  const reply = Buffer.alloc(16);
  reply.writeBigUInt64LE(BigInt(handle));
  reply.writeUInt32LE(keepsCache ? KEEP_CACHE : 0, 8);
  return reply;
}

export function writeReply(bytes: number): Buffer {
  return Buffer.from(Uint32Array.of(bytes, 0).buffer);
}

export function statfsReply({ blocks, bfree, bavail, files, ffree, bsize }: StatsFs): Buffer {
  const reply = Buffer.alloc(80);
  for (const [i, count] of [blocks, bfree, bavail, files, ffree].entries())
    reply.writeBigUInt64LE(BigInt(count), 8 * i);
  for (const [i, word] of [bsize, 255, bsize].entries()) reply.writeUInt32LE(word, 40 + 4 * i);
  return reply;
}

/** As many of `entries` from number `first` on as fit `bytesMax`. A type is that of dirent.h. */
export function listingReply(entries: readonly (readonly [string, number])[], first: number, bytesMax: number): Buffer {
  const reply = Buffer.alloc(bytesMax);
  let at = 0;
  for (let number = first; number < entries.length; number++) {
    const [text, type] = entries[number] as [string, number];
    const name = encodePath(text);
    const end = at + Math.ceil((DIRENT_HEADER_BYTES + name.length) / 8) * 8;
    if (end > bytesMax) break;
    // libfuse's mark for an inode number that is not known.
    reply.writeBigUInt64LE(0xffffffffn, at);
    reply.writeBigUInt64LE(BigInt(number + 1), at + 8);
    reply.writeUInt32LE(name.length, at + 16);
    reply.writeUInt32LE(type, at + 20);
    name.copy(reply, at + DIRENT_HEADER_BYTES);
    at = end;
  }
  return reply.subarray(0, at);
}

// No file shows as sparse: a program would take what is yet to be fetched for a hole.
function writeAttributes(reply: Buffer, at: number, attributes: Attributes): void {
  const { ino, size, mtimeNs, ctimeNs, mode, nlink, uid, gid } = attributes;
  const split = (ns: bigint): [bigint, bigint] => {
    const fraction = ((ns % NS_PER_SECOND) + NS_PER_SECOND) % NS_PER_SECOND;
    return [BigInt.asUintN(64, (ns - fraction) / NS_PER_SECOND), fraction];
  };
  const [[mtime, mtimeFraction], [ctime, ctimeFraction]] = [split(mtimeNs), split(ctimeNs)];
  for (const [i, value] of [ino, size, (size + 511n) / 512n, mtime, mtime, ctime].entries())
    reply.writeBigUInt64LE(BigInt.asUintN(64, value), at + 8 * i);
  for (const [i, value] of [mtimeFraction, mtimeFraction, ctimeFraction, mode, nlink, uid, gid].entries())
    reply.writeUInt32LE(Number(value), at + 48 + 4 * i);
}
