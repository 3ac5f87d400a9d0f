const PAGE = 8192;
const align = (size: number) => Math.ceil(size / 8) * 8;

/** From the joined sections of a codec 3 payload to its pages. */
export function untransform(input: Buffer, plainBytes: number): Buffer {
  let at = input.readUInt32LE(input.length - 4);
  const integer = (bytes: number) => {
    at += bytes;
    return input.readUIntLE(at - bytes, bytes);
  };
  const [kind, prefix] = [integer(1), integer(1)];
  let tail = input.subarray(0, integer(4));
  const take = (bytes: number) => {
    const taken = tail.subarray(0, bytes);
    tail = tail.subarray(bytes);
    return taken;
  };

  const [pages, pointers, items, postings] = [41, 4, (kind === 1 ? 32 : 8) + prefix, 6].map((width) => {
    const rows = integer(4);
    const cells = Buffer.alloc(rows * width);
    for (let column = 0; rows > 0 && column < width; column++) {
      const form = integer(1);
      let value = integer(1);
      const offset = form === 0 ? 0 : integer(4);
      for (let row = 0; row < rows; row++) {
        if (form > 0) value = input[offset + row] + (form === 2 ? value : 0);
        cells[row * width + column] = value;
      }
    }
    let next = 0;
    return () => cells.subarray(next * width, ++next * width);
  });

  const fillData = (data: Buffer, fromRow: Buffer, dropped: number) => {
    fromRow.copy(data);
    if (data.length > prefix) take(data.length - prefix - dropped).copy(data, prefix);
  };
  const heapTuple = (item: Buffer, row: Buffer, dropped: number, pageNumber: number, itemNumber: number) => {
    const hoff = row[22];
    row.copy(item, 0, 0, Math.min(hoff, 32));
    if (hoff > 32) take(hoff - 32).copy(item, 32);
    fillData(item.subarray(hoff), row.subarray(32), dropped);
    const block = row.readUInt16LE(12) * 65536 + row.readUInt16LE(14) + pageNumber;
    item.writeUInt16LE(Math.floor(block / 65536) % 65536, 12);
    item.writeUInt16LE(block % 65536, 14);
    item.writeUInt16LE((row.readUInt16LE(16) + itemNumber) % 65536, 16);
  };
  const indexTuple = (item: Buffer, row: Buffer, dropped: number) => {
    row.copy(item, 0, 0, 8);
    const [start, count] = [row.readUInt16LE(0) * 65536 + row.readUInt16LE(2), row.readUInt16LE(4) & 0xfff];
    const flagged = row.readUInt16LE(4) & row.readUInt16LE(6) & 0x2000;
    if (!(flagged && count > 0 && start >= 8 && start % 8 === 0 && start + align(6 * count) === item.length)) {
      return fillData(item.subarray(8), row.subarray(8), dropped);
    }
    fillData(item.subarray(8, start), row.subarray(8), 0);
    for (let i = 0; i < count; i++) postings().copy(item, start + 6 * i);
    take(item.length - start - 6 * count).copy(item, start + 6 * count);
  };

  const plain = Buffer.alloc(plainBytes);
  for (let number = 0; number < Math.floor(plainBytes / PAGE); number++) {
    const [page, row] = [plain.subarray(number * PAGE, (number + 1) * PAGE), pages()];
    if (row[0] === 1) take(PAGE).copy(page);
    if (row[0] < 2) continue;
    row.copy(page, 0, 1, 25);
    const [lower, upper, special] = [12, 14, 16].map((field) => page.readUInt16LE(field));
    row.copy(page, special, 25);
    for (let i = 0, previous = special; i < (lower - 24) / 4; i++) {
      const pointer = pointers();
      const [a, b] = [pointer.readUInt16LE(0), pointer.readUInt16LE(2)];
      const [length, size] = [b & 0x7fff, align(b & 0x7fff)];
      let offset = a & 0x3fff;
      if (length > 0) {
        previous = offset = offset === 0 ? previous - size : offset * 8;
        const [item, dropped] = [page.subarray(offset, offset + size), b & 0x8000 ? 0 : size - length];
        (kind === 1 ? heapTuple : indexTuple)(item, items(), dropped, number, i + 1);
      }
      page.writeUInt32LE(offset + (a >> 14) * 2 ** 15 + length * 2 ** 17, 24 + 4 * i);
    }
    if (row[0] === 3) take(upper - lower).copy(page, lower);
  }
  tail.copy(plain, plainBytes - tail.length);
  return plain;
}
