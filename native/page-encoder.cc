#include <algorithm>

#include "page-tables.h"

namespace {

// With fewer pages than one in this many to take apart, the frame is better off plain.
constexpr size_t kPagesPerUsefulPage = 4;

bool IsPageOfKind(const uint8_t* page, Kind kind) {
  constexpr uint16_t kLayoutVersion = 4;
  PageBounds bounds(page);
  return Load<uint16_t>(page + kPdSizeAndVersion) == (kPageSize | kLayoutVersion) && bounds.AreSane() &&
         (bounds.special == kPageSize) == (kind == kHeap);
}

// How far each table and the tail are filled. A page that turns out not to qualify is undone by going back.
struct Filled {
  size_t pointers = 0, items = 0, postings = 0;
  uint8_t* tail;
  size_t longest_data = 0;
};

template <Kind kind>
class PageEncoder {
 public:
  PageEncoder(size_t prefix_size, uint8_t* out)
      : prefix_size_(prefix_size), row_width_(ItemRowWidth(kind, prefix_size)), out_(out), filled_{0, 0, 0, out} {}

  Transformed Encode(ConstBytes frame) {
    size_t pages = frame.size / kPageSize, useful = 0;
    for (size_t number = 0; number < pages; number++) {
      const uint8_t* page = frame.data + number * kPageSize;
      uint8_t* row = scratch_.page_rows + number * RowStride(kPageRowWidth);
      memset(row, 0, RowStride(kPageRowWidth));
      row[0] = AddPage(page, number);
      if (row[0] < kItemsPage) continue;
      size_t special = PageBounds(page).special;
      memcpy(row + 1, page, kPageHeaderSize);
      memcpy(row + 1 + kPageHeaderSize, page + special, kPageSize - special);
      useful++;
    }
    AddToTail(filled_, frame.data + pages * kPageSize, frame.size % kPageSize);
    return useful * kPagesPerUsefulPage < pages || filled_.items == 0 ? Transformed{} : Finish(pages);
  }

 private:
  using Small = SmallItem<kind>;

  PageForm AddPage(const uint8_t* page, size_t number) {
    if (IsPageOfKind(page, kind) && AddItems(page, number)) {
      PageBounds bounds(page);
      if (IsZero(page + bounds.lower, bounds.upper - bounds.lower)) return kItemsPage;
      // PostgreSQL does not clear the space that it frees.
      AddToTail(filled_, page + bounds.lower, bounds.upper - bounds.lower);
      return kItemsAndFreeSpacePage;
    }
    if (IsZero(page, kPageSize)) return kZeroPage;
    AddToTail(filled_, page, kPageSize);
    return kRawPage;
  }

  // Leaves everything as it was unless the items account for every byte between pd_upper and pd_special.
  bool AddItems(const uint8_t* page, size_t number) {
    const PageBounds bounds(page);
    const size_t count = bounds.PointerCount(), prefix_size = prefix_size_, stride = RowStride(row_width_);
    if (filled_.items + count > ItemRowsMax(row_width_)) return false;
    Scratch& scratch = scratch_;
    Filled filled = filled_;
    Tiling tiling(bounds);
    for (size_t index = 0; index < count; index++) {
      LinePointer pointer = LinePointer::Read(page, index);
      size_t place = pointer.offset, length = pointer.length, size = AlignItem(length);
      if (length > 0) {
        if (place % 8 != 0 || !tiling.HasRoom(place, size)) return false;
        uint8_t* row = scratch.item_rows + filled.items++ * stride;
        const uint8_t* item = page + place;
        PrefetchInNextPage(page, place, size);
        if constexpr (kind == kHeap) {
          if (!AddHeapTuple(filled, item, length, prefix_size, row)) return false;
          ShiftCtid(item, row, -1, number, index);
        } else {
          AddIndexTuple(filled, item, length, prefix_size, row, scratch);
        }
        place = place + size == tiling.Previous() ? 0 : place / 8;
        tiling.Claim(pointer.offset, size);
      } else if (place > kPlaceMask) {
        return false;
      }
      uint32_t words = (place | pointer.state << kStateShift) | length << 16;
      size_t run = 0;
      if (place == 0 && Small::Fits(size, prefix_size) && Small::HasPlainHeader(page + pointer.offset)) {
        run = AddRun(page, number, index, count, scratch.item_rows + filled.items * stride);
        if (!tiling.HasRoom(pointer.offset - run * size, run * size)) return false;
        tiling.Claim(pointer.offset - run * size, run * size);
      }
      for (size_t i = 0; i < kPointerRowWidth; i++) {
        uint8_t* cells = scratch.pointer_cells[i] + filled.pointers;
        if (run == 0) *cells = words >> 8 * i;
        else memset(cells, words >> 8 * i, 1 + run);
      }
      filled.pointers += 1 + run;
      filled.items += run;
      index += run;
    }
    if (!tiling.IsExact()) return false;
    filled_ = filled;
    return true;
  }

  // Fills rows from the run of small items that follows the one at `first`, and returns how many there are.
  size_t AddRun(const uint8_t* page, size_t number, size_t first, size_t count, uint8_t* row) const {
    const LinePointer pointer = LinePointer::Read(page, first);
    const size_t size = AlignItem(pointer.length), width = row_width_;
    uint32_t bits = LinePointer::BitsAt(page, first);
    size_t index = first + 1;
    for (size_t end = pointer.offset; index < count && end >= size; index++, end -= size, row += RowStride(width)) {
      const uint8_t* item = page + end - size;
      if (LinePointer::BitsAt(page, index) != (bits -= size) || !Small::HasPlainHeader(item)) break;
      PrefetchInNextPage(page, end - size, size);
      if constexpr (kind == kHeap) {
        memcpy(row, item, kHeapHeaderSize);
        Store<uint64_t>(row + kHeapHeaderSize, 0);
        ShiftCtid(item, row, -1, number, index);
        CopyAndPad(row + kHeapRowHeaderSize, width - kHeapRowHeaderSize, item + kHeapHeaderSize, size - kHeapHeaderSize);
      } else {
        CopyAndPad(row, width, item, size);
      }
    }
    return index - first - 1;
  }

  static ALWAYS_INLINE void CopyAndPad(uint8_t* to, size_t room, const uint8_t* from, size_t size) {
    static constexpr uint8_t kZeros[kPrefixSizeMax] = {};
    CopyWords(to, from, size);
    CopyWords(to + size, kZeros, room - size);
  }

  static ALWAYS_INLINE bool AddHeapTuple(Filled& filled, const uint8_t* item, size_t& length, size_t prefix_size,
                                         uint8_t* row) {
    size_t size = AlignItem(length);
    if (size < kHeapHeaderSize) return false;
    size_t hoff = item[kHeapHoff];
    if (hoff < kHeapHeaderSize || hoff % 8 != 0 || hoff > size) return false;
    memcpy(row, item, kHeapHeaderSize);
    Store<uint64_t>(row + kHeapHeaderSize, hoff > kHeapHeaderSize ? Load<uint64_t>(item + kHeapHeaderSize) : 0);
    if (hoff > kHeapRowHeaderSize) AddToTail(filled, item + kHeapRowHeaderSize, hoff - kHeapRowHeaderSize);
    if (AddData(filled, item + hoff, size - hoff, size - length, prefix_size, row + kHeapRowHeaderSize)) {
      length |= kKeepsPadding;
    }
    return true;
  }

  static ALWAYS_INLINE void AddIndexTuple(Filled& filled, const uint8_t* item, size_t& length, size_t prefix_size,
                                          uint8_t* row, Scratch& scratch) {
    size_t size = AlignItem(length);
    PostingList list = PostingList::Of(item, size);
    memcpy(row, item, kIndexHeaderSize);
    size_t padding = list.count > 0 ? 0 : size - length;
    if (AddData(filled, item + kIndexHeaderSize, list.offset - kIndexHeaderSize, padding, prefix_size,
                row + kIndexHeaderSize)) {
      length |= kKeepsPadding;
    }
    if (list.count == 0) return;
    const uint8_t* tid = item + list.offset;
    for (size_t end = filled.postings + list.count; filled.postings < end; filled.postings++, tid += kTidSize) {
      for (size_t i = 0; i < kTidSize; i++) scratch.posting_cells[i][filled.postings] = tid[i];
    }
    AddToTail(filled, tid, item + size - tid);
  }

  // Splits an item's data, padding included, between its row and the tail. True if padding had to go to the tail.
  static ALWAYS_INLINE bool AddData(Filled& filled, const uint8_t* data, size_t size, size_t padding,
                                    size_t prefix_size, uint8_t* prefix) {
    filled.longest_data = std::max(filled.longest_data, size);
    CopyAndPad(prefix, prefix_size, data, std::min(size, prefix_size));
    if (size <= prefix_size) return false;
    bool keeps_padding = Load<uint64_t>(data + size - 8) >> 1 >> (63 - 8 * padding) != 0;
    AddToTail(filled, data + prefix_size, size - prefix_size - (keeps_padding ? 0 : padding));
    return keeps_padding;
  }

  static ALWAYS_INLINE void AddToTail(Filled& filled, const uint8_t* data, size_t size) {
    memcpy(filled.tail, data, size);
    filled.tail += size;
  }

  template <size_t width, size_t stride>
  static Table TableOf(const uint8_t (&cells)[width][stride], size_t rows) {
    Table table{rows, width};
    for (size_t column = 0; column < width; column++) table.cells[column] = cells[column];
    return table;
  }

  Transformed Finish(size_t pages) {
    std::vector<Table> tables = {
        RowsToTable(scratch_.page_rows, pages, kPageRowWidth, scratch_.page_cells),
        TableOf(scratch_.pointer_cells, filled_.pointers),
        RowsToTable(scratch_.item_rows, filled_.items, row_width_, scratch_.cells),
        TableOf(scratch_.posting_cells, filled_.postings),
    };
    size_t tail_size = filled_.tail - out_;
    std::vector<uint8_t> directory = {kind, uint8_t(prefix_size_), 0, 0, 0, 0};
    Store<uint32_t>(&directory[2], tail_size);
    Transformed result{{{tail_size, Coder::kTail}}, filled_.longest_data > prefix_size_};
    size_t end = WriteTables(tables, {out_, kTransformedSizeMax}, tail_size, directory, result.sections);
    if (end == 0 || end + directory.size() + 4 > kTransformedSizeMax) return {};
    memcpy(out_ + end, directory.data(), directory.size());
    Store<uint32_t>(out_ + end + directory.size(), end);
    result.sections.push_back({end + directory.size() + 4, Coder::kRuns});
    return result;
  }

  Scratch& scratch_ = Scratch::OfThisThread();
  const size_t prefix_size_, row_width_;
  uint8_t* const out_;
  Filled filled_;
};

}  // namespace

Transformed TransformPages(ConstBytes frame, size_t prefix_size, uint8_t* out) {
  size_t heap_pages = 0, index_pages = 0;
  for (size_t at = 0; at + kPageSize <= frame.size; at += kPageSize) {
    heap_pages += IsPageOfKind(frame.data + at, kHeap);
    index_pages += IsPageOfKind(frame.data + at, kIndex);
  }
  if (heap_pages + index_pages == 0) return {};
  return heap_pages >= index_pages ? PageEncoder<kHeap>(prefix_size, out).Encode(frame)
                                   : PageEncoder<kIndex>(prefix_size, out).Encode(frame);
}
