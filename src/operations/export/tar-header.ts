import { isUtf8 } from 'node:buffer';
import { encodePath } from '../../common/paths.js';

export const BLOCK_BYTES = 512;
const NAME_BYTES = 100;
const ACCOUNT_BYTES_MAX = 31;
const NS_PER_SECOND = 1_000_000_000n;
const TYPE_FLAGS = { file: '0', symlink: '2', directory: '5', pax: 'x' } as const;

/** One thing in a tar stream. Paths are in the encoding of `decodePath`, and `''` is the top directory. */
export interface TarMember {
  readonly type: 'file' | 'directory' | 'symlink';
  readonly path: string;
  readonly mode: number;
  readonly uid: number;
  readonly gid: number;
  readonly user?: string | null;
  readonly group?: string | null;
  readonly mtimeNs: string;
  readonly size?: number;
  readonly target?: string;
}

/** A ustar header, after a pax header for whatever that cannot hold. Tar libraries for Node take names only as UTF-8. */
export function tarHeader(member: TarMember): Buffer {
  const extended = new Map<string, Buffer>();
  const text = (keyword: string, value: string, bytesMax: number): Buffer => {
    const bytes = encodePath(value);
    if (bytes.length > bytesMax) extended.set(keyword, bytes);
    return bytes.subarray(0, bytesMax);
  };
  const number = (keyword: string, value: number, digits: number): number => {
    if (value < 8 ** digits) return value;
    extended.set(keyword, Buffer.from(String(value)));
    return 0;
  };
  const { type, path, mode } = member;
  const mtimeNs = BigInt(member.mtimeNs);
  const seconds = Math.min(Math.max(0, Number(mtimeNs / NS_PER_SECOND)), 8 ** 11 - 1);
  if (BigInt(seconds) * NS_PER_SECOND !== mtimeNs) extended.set('mtime', Buffer.from(decimalSeconds(mtimeNs)));
  const fields: Fields = {
    type,
    mode,
    seconds,
    name: text('path', type === 'directory' ? `${path || '.'}/` : path, NAME_BYTES),
    target: text('linkpath', member.target ?? '', NAME_BYTES),
    user: text('uname', member.user ?? '', ACCOUNT_BYTES_MAX),
    group: text('gname', member.group ?? '', ACCOUNT_BYTES_MAX),
    uid: number('uid', member.uid, 7),
    gid: number('gid', member.gid, 7),
    size: number('size', member.size ?? 0, 11),
  };
  if (extended.size === 0) return ustar(fields);

  const charset = [...extended.values()].every(isUtf8) ? [] : [record('hdrcharset', Buffer.from('BINARY'))];
  const records = Buffer.concat([...charset, ...[...extended].map(([keyword, value]) => record(keyword, value))]);
  const pax = { type: 'pax', name: Buffer.from('PaxHeader'), target: Buffer.alloc(0), mode: 0o600 } as const;
  const header = ustar({ ...fields, ...pax, size: records.length });
  return Buffer.concat([header, records, paddingAfter(records.length), ustar(fields)]);
}

export function paddingAfter(bytes: number, unit = BLOCK_BYTES): Buffer {
  return Buffer.alloc((unit - (bytes % unit)) % unit);
}

type Fields = { readonly type: keyof typeof TYPE_FLAGS } & Readonly<
  Record<'name' | 'target' | 'user' | 'group', Buffer> & Record<'mode' | 'uid' | 'gid' | 'size' | 'seconds', number>
>;

function ustar(fields: Fields): Buffer {
  const block = Buffer.alloc(BLOCK_BYTES);
  const octal = (at: number, digits: number, value: number): number =>
    block.write(`${value.toString(8).padStart(digits, '0')}\0`, at);
  fields.name.copy(block, 0);
  octal(100, 7, fields.mode);
  octal(108, 7, fields.uid);
  octal(116, 7, fields.gid);
  octal(124, 11, fields.size);
  octal(136, 11, fields.seconds);
  block.fill(' ', 148, 156);
  block.write(TYPE_FLAGS[fields.type], 156);
  fields.target.copy(block, 157);
  block.write('ustar\u000000', 257);
  fields.user.copy(block, 265);
  fields.group.copy(block, 297);
  const checksum = block.reduce((sum, byte) => sum + byte, 0);
  octal(148, 6, checksum);
  return block;
}

// The length counts its own digits.
function record(keyword: string, value: Buffer): Buffer {
  const rest = Buffer.concat([Buffer.from(` ${keyword}=`), value, Buffer.from('\n')]);
  const length = rest.length + String(rest.length + String(rest.length).length).length;
  return Buffer.concat([Buffer.from(String(length)), rest]);
}

function decimalSeconds(ns: bigint): string {
  if (ns < 0n) return `-${decimalSeconds(-ns)}`;
  return `${ns / NS_PER_SECOND}.${String(ns % NS_PER_SECOND).padStart(9, '0')}`;
}
