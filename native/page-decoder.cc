// The input may be anything. Every count, offset and length is checked before it is used.
#include <algorithm>

#include "page-tables.h"

namespace {

// How much of each table has been used, and what is left of the tail.
struct Consumed {
  size_t pointers = 0, items = 0, postings = 0;
  ConstBytes tail{};
};

ALWAYS_INLINE bool TakeFromTail(Consumed& consumed, uint8_t* to, size_t size) {
  const uint8_t* from = consumed.tail.Take(size);
  if (from) memcpy(to, from, size);
  return from != nullptr;
}

class PageDecoder {
 public:
  bool Open(ConstBytes transformed, size_t frame_size) {
    if (transformed.size < 4 || frame_size > kFrameSizeMax) return false;
    ConstBytes directory{transformed.data, transformed.size - 4};
    size_t body_size = Load<uint32_t>(directory.data + directory.size);
    ConstBytes body{directory.Take(body_size), body_size};
    const uint8_t* header = body.data ? directory.Take(kDirectoryHeaderSize) : nullptr;
    if (!header || (header[0] != kHeap && header[0] != kIndex)) return false;
    kind_ = Kind(header[0]);
    prefix_size_ = header[1];
    consumed_.tail = {body.data, Load<uint32_t>(header + 2)};
    if (prefix_size_ % 8 != 0 || prefix_size_ > kPrefixSizeMax || consumed_.tail.size > body.size) return false;

    size_t width = ItemRowWidth(kind_, prefix_size_);
    TableReader reader(body, directory, {scratch_.cells, sizeof scratch_.cells});
    Table pages, pointers, items, postings;
    bool valid = reader.Read(kPageRowWidth, kPagesMax, pages) && pages.rows == frame_size / kPageSize &&
                 reader.Read(kPointerRowWidth, kPointersMax, pointers) &&
                 reader.Read(width, ItemRowsMax(width), items) && reader.Read(kTidSize, kPostingsMax, postings) &&
                 reader.IsAtEnd();
    if (!valid) return false;
    TableToRows(pages, scratch_.page_rows);
    TableToRows(items, scratch_.item_rows);
    Spread(pointers, scratch_.pointer_cells);
    Spread(postings, scratch_.posting_cells);
    rows_ = {pointers.rows, items.rows, postings.rows};
    return true;
  }

  // Pages come in order. `in_frame` is where the page belongs, which need not be where it is decoded to.
  bool DecodePage(size_t number, uint8_t* page, const uint8_t* in_frame) {
    const uint8_t* row = scratch_.page_rows + number * RowStride(kPageRowWidth);
    if (row[0] == kZeroPage) return memset(page, 0, kPageSize);
    if (row[0] == kRawPage) return TakeFromTail(consumed_, page, kPageSize);
    const PageBounds bounds(row + 1);
    if (row[0] > kItemsAndFreeSpacePage || !bounds.AreSane()) return false;
    memcpy(page, row + 1, kPageHeaderSize);
    memcpy(page + bounds.special, row + 1 + kPageHeaderSize, kPageSize - bounds.special);
    bool valid = kind_ == kHeap ? DecodeItems<kHeap>(page, in_frame, bounds, number)
                                : DecodeItems<kIndex>(page, in_frame, bounds, number);
    if (!valid) return false;
    if (row[0] == kItemsPage) return memset(page + bounds.lower, 0, bounds.upper - bounds.lower);
    return TakeFromTail(consumed_, page + bounds.lower, bounds.upper - bounds.lower);
  }

  // The `size` bytes after the last whole page; null unless they are exactly what is left of everything.
  const uint8_t* Remainder(size_t size) const {
    bool is_used_up = consumed_.pointers == rows_.pointers && consumed_.items == rows_.items &&
                      consumed_.postings == rows_.postings && consumed_.tail.size == size;
    return is_used_up ? consumed_.tail.data : nullptr;
  }

 private:
  // Gives every column cells in a known place, so that reading a row needs no branch.
  template <size_t width, size_t stride>
  static void Spread(const Table& table, uint8_t (&cells)[width][stride]) {
    for (size_t column = 0; column < width; column++) {
      if (table.cells[column]) memcpy(cells[column], table.cells[column], table.rows);
      else memset(cells[column], table.constant[column], table.rows);
    }
  }

  template <Kind kind>
  bool DecodeItems(uint8_t* page, const uint8_t* in_frame, const PageBounds bounds, size_t number) {
    const size_t count = bounds.PointerCount(), prefix_size = prefix_size_;
    const size_t stride = RowStride(ItemRowWidth(kind, prefix_size));
    const Scratch& scratch = scratch_;
    const Consumed rows = rows_;
    Consumed consumed = consumed_;
    if (count > rows.pointers - consumed.pointers) return false;
    Tiling tiling(bounds);
    for (size_t index = 0; index < count; index++, consumed.pointers++) {
      uint32_t words = 0;
      for (size_t i = 0; i < kPointerRowWidth; i++) words |= uint32_t{scratch.pointer_cells[i][consumed.pointers]} << 8 * i;
      uint32_t place = words & kPlaceMask, length = words >> 16 & ~kKeepsPadding;
      LinePointer pointer{place, (words & 0xFFFF) >> kStateShift, length};
      if (length > 0) {
        size_t size = AlignItem(length), offset = place == 0 ? tiling.Previous() - size : size_t{place} * 8;
        if (!tiling.HasRoom(offset, size) || consumed.items == rows.items) return false;
        const uint8_t* row = scratch.item_rows + consumed.items * stride;
        pointer.offset = offset;
        if (place == 0 && SmallItem<kind>::Fits(size, prefix_size) && SmallItem<kind>::HasPlainHeader(row)) {
          size_t run = EqualPointers(consumed.pointers, std::min(count - index, rows.items - consumed.items));
          if (!tiling.HasRoom(tiling.Previous() - run * size, run * size)) return false;
          run = DecodeRun<kind>(row, run, pointer, page, in_frame, number, index);
          tiling.Claim(tiling.Previous() - run * size, run * size);
          consumed.items += run;
          consumed.pointers += run - 1;
          index += run - 1;
          continue;
        }
        consumed.items++;
        PrefetchInNextPage(in_frame, offset, size);
        size_t dropped = words >> 16 & kKeepsPadding ? 0 : size - length;
        if constexpr (kind == kHeap) {
          if (!DecodeHeapTuple(consumed, row, prefix_size, page + offset, size, dropped)) return false;
          ShiftCtid(row, page + offset, 1, number, index);
        } else {
          PostingList list = PostingList::Of(row, size);
          if (list.count > rows.postings - consumed.postings) return false;
          if (!DecodeIndexTuple(consumed, row, prefix_size, page + offset, size, dropped, list, scratch)) return false;
        }
        tiling.Claim(offset, size);
      }
      pointer.Write(page, index);
    }
    consumed_ = consumed;
    // Otherwise some bytes of the page would be whatever the buffer held before.
    return tiling.IsExact();
  }

  // How many rows of the pointer table, from `first` on and up to `limit`, are the same. It may count a few short.
  size_t EqualPointers(size_t first, size_t limit) const {
    size_t equal = 1;
    for (; equal + 8 <= limit; equal += 8) {
      uint64_t differences = 0;
      for (const uint8_t* cells : scratch_.pointer_cells) {
        differences |= Load<uint64_t>(cells + first + equal) ^ Load<uint64_t>(cells + first + equal - 1);
      }
      if (differences != 0) return equal + __builtin_ctzll(differences) / 8;
    }
    return equal;
  }

  // Decodes up to `limit` small items, from `pointer` down, with their pointers. Returns how many there were.
  template <Kind kind>
  size_t DecodeRun(const uint8_t* row, size_t limit, LinePointer pointer, uint8_t* page, const uint8_t* in_frame,
                   size_t number, size_t first) const {
    const size_t size = AlignItem(pointer.length), stride = RowStride(ItemRowWidth(kind, prefix_size_));
    size_t run = 0;
    for (; run < limit && SmallItem<kind>::HasPlainHeader(row); run++, row += stride, pointer.offset -= size) {
      uint8_t* item = page + pointer.offset;
      PrefetchInNextPage(in_frame, pointer.offset, size);
      if constexpr (kind == kHeap) {
        memcpy(item, row, kHeapHeaderSize);
        ShiftCtid(row, item, 1, number, first + run);
        CopyWords(item + kHeapHeaderSize, row + kHeapRowHeaderSize, size - kHeapHeaderSize);
      } else {
        CopyWords(item, row, size);
      }
      pointer.Write(page, first + run);
    }
    return run;
  }

  static ALWAYS_INLINE bool DecodeHeapTuple(Consumed& consumed, const uint8_t* row, size_t prefix_size, uint8_t* item,
                                            size_t size, size_t dropped) {
    size_t hoff = row[kHeapHoff];
    if (hoff < kHeapHeaderSize || hoff % 8 != 0 || hoff > size) return false;
    memcpy(item, row, kHeapHeaderSize);
    if (hoff > kHeapHeaderSize) memcpy(item + kHeapHeaderSize, row + kHeapHeaderSize, 8);
    if (hoff > kHeapRowHeaderSize && !TakeFromTail(consumed, item + kHeapRowHeaderSize, hoff - kHeapRowHeaderSize)) {
      return false;
    }
    return DecodeData(consumed, row + kHeapRowHeaderSize, prefix_size, item + hoff, size - hoff, dropped);
  }

  static ALWAYS_INLINE bool DecodeIndexTuple(Consumed& consumed, const uint8_t* row, size_t prefix_size, uint8_t* item,
                                             size_t size, size_t dropped, PostingList list, const Scratch& scratch) {
    memcpy(item, row, kIndexHeaderSize);
    if (!DecodeData(consumed, row + kIndexHeaderSize, prefix_size, item + kIndexHeaderSize,
                    list.offset - kIndexHeaderSize, list.count > 0 ? 0 : dropped)) {
      return false;
    }
    if (list.count == 0) return true;
    uint8_t* tid = item + list.offset;
    for (size_t end = consumed.postings + list.count; consumed.postings < end; consumed.postings++, tid += kTidSize) {
      for (size_t i = 0; i < kTidSize; i++) tid[i] = scratch.posting_cells[i][consumed.postings];
    }
    return TakeFromTail(consumed, tid, item + size - tid);
  }

  // `dropped` is how many bytes of zero padding the tail leaves out.
  static ALWAYS_INLINE bool DecodeData(Consumed& consumed, const uint8_t* prefix, size_t prefix_size, uint8_t* data,
                                       size_t size, size_t dropped) {
    CopyWords(data, prefix, std::min(size, prefix_size));
    if (size <= prefix_size) return true;
    Store<uint64_t>(data + size - 8, 0);
    return TakeFromTail(consumed, data + prefix_size, size - prefix_size - dropped);
  }

  Scratch& scratch_ = Scratch::OfThisThread();
  Kind kind_ = kHeap;
  size_t prefix_size_ = 0;
  Consumed consumed_, rows_;
};

}  // namespace

bool UntransformPages(ConstBytes transformed, Bytes frame) {
  PageDecoder decoder;
  if (!decoder.Open(transformed, frame.size)) return false;
  for (size_t number = 0; uint8_t* page = frame.Take(kPageSize); number++) {
    if (!decoder.DecodePage(number, page, page)) return false;
  }
  const uint8_t* remainder = decoder.Remainder(frame.size);
  if (remainder && frame.size > 0) memcpy(frame.data, remainder, frame.size);
  return remainder != nullptr;
}

bool UntransformsTo(ConstBytes transformed, ConstBytes frame) {
  PageDecoder decoder;
  if (!decoder.Open(transformed, frame.size)) return false;
  alignas(64) uint8_t decoded[kPageSize];
  for (size_t number = 0; const uint8_t* page = frame.Take(kPageSize); number++) {
    if (!decoder.DecodePage(number, decoded, page) || memcmp(decoded, page, kPageSize) != 0) return false;
  }
  const uint8_t* remainder = decoder.Remainder(frame.size);
  return remainder && (frame.size == 0 || memcmp(frame.data, remainder, frame.size) == 0);
}
