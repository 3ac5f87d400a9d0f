// Decoders for two of the formats in which PostgreSQL compresses a page image. Each throws a RangeError unless its input
// fills `target` exactly.

/** PostgreSQL's own format, of common/pg_lzcompress.c. */
export function decompressPglz(source: Buffer, target: Buffer): void {
  let [from, to] = [0, 0];
  while (from < source.length) {
    const control = source.readUInt8(from++);
    for (let bit = 0; bit < 8 && from < source.length; bit++) {
      const first = source.readUInt8(from++);
      if (control & (1 << bit)) {
        const distance = ((first & 0xf0) << 4) | source.readUInt8(from++);
        const length = (first & 0x0f) + 3;
        to = repeat(target, to, distance, length === 18 ? length + source.readUInt8(from++) : length);
      } else to = target.writeUInt8(first, to);
    }
  }
  requireFull(target, to);
}

/** One LZ4 block, without a frame. */
export function decompressLz4(source: Buffer, target: Buffer): void {
  let [from, to] = [0, 0];
  const lengthFrom = (nibble: number): number => {
    let length = nibble;
    for (let more = nibble === 15 ? 255 : 0; more === 255; length += more) more = source.readUInt8(from++);
    return length;
  };
  while (from < source.length) {
    const token = source.readUInt8(from++);
    for (let literals = lengthFrom(token >> 4); literals > 0; literals--)
      to = target.writeUInt8(source.readUInt8(from++), to);
    if (from === source.length) break;
    const distance = source.readUInt16LE(from);
    from += 2;
    to = repeat(target, to, distance, lengthFrom(token & 0x0f) + 4);
  }
  requireFull(target, to);
}

/** Byte by byte, since a match may overlap what it writes. Returns where it ends. */
function repeat(target: Buffer, at: number, distance: number, length: number): number {
  if (distance === 0 || distance > at || at + length > target.length)
    throw new RangeError('a match lies outside the output');
  for (let to = at; to < at + length; to++) target[to] = target[to - distance] as number;
  return at + length;
}

function requireFull(target: Buffer, bytes: number): void {
  if (bytes !== target.length) throw new RangeError(`it holds ${bytes} bytes instead of ${target.length}`);
}
