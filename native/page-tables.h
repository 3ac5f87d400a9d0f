// What the page encoder and decoder share: the four tables that a frame is taken apart into.
#pragma once

#include <memory>

#include "page-layout.h"
#include "page-transform.h"
#include "transpose.h"

// A frame is transformed as one kind of page. Pages of the other kind go to the tail as they are.
enum Kind : uint8_t { kHeap = 1, kIndex = 2 };

// The page table has a row for each page: how it is stored, its header, and its special area.
enum PageForm : uint8_t { kZeroPage, kRawPage, kItemsPage, kItemsAndFreeSpacePage };
constexpr size_t kPageRowWidth = 1 + kPageHeaderSize + kSpecialSizeMax;
constexpr size_t kPagesMax = kFrameSizeMax / kPageSize;

// The pointer table has a row of two 16-bit words for each line pointer. The first is the state, above a place: the
// offset, divided by 8 if there is an item, or 0 if that item lies just below the one before. The second is the length.
constexpr size_t kPointerRowWidth = 4;
constexpr size_t kStateShift = 14, kPlaceMask = (1 << kStateShift) - 1;
// Set in the length when the item's padding is not zero, and so follows its bytes in the tail.
constexpr size_t kKeepsPadding = 0x8000;
constexpr size_t kPointersMax = kFrameSizeMax / kLinePointerSize;

// The item table has a row for each item: its header, then the prefix of its data. A heap tuple's row has room for 8
// more bytes of null bitmap, so that its values line up whether it has them or not.
constexpr size_t kHeapRowHeaderSize = kHeapHeaderSize + 8;
constexpr size_t kItemTableSizeMax = 3 << 19;

constexpr size_t ItemRowWidth(Kind kind, size_t prefix_size) {
  return (kind == kHeap ? kHeapRowHeaderSize : kIndexHeaderSize) + prefix_size;
}
constexpr size_t ItemRowsMax(size_t width) { return kItemTableSizeMax / RowStride(width); }

// The posting table has a row for each tid in a posting list.
constexpr size_t kPostingsMax = kFrameSizeMax / kTidSize;

// Before the tables' entries, the directory holds the kind, the prefix size and the tail's size.
constexpr size_t kDirectoryHeaderSize = 6;

// Working memory, one for each thread that needs it. Only the parts that get used take up any.
struct Scratch {
  alignas(64) uint8_t item_rows[kItemTableSizeMax + kRowsAtOnce * kColumnsMax];
  alignas(64) uint8_t cells[kTransformedSizeMax];
  alignas(64) uint8_t page_rows[(kPagesMax + kRowsAtOnce) * RowStride(kPageRowWidth)];
  alignas(64) uint8_t page_cells[RowStride(kPageRowWidth) * ColumnStride(kPagesMax)];
  alignas(64) uint8_t pointer_cells[kPointerRowWidth][ColumnStride(kPointersMax)];
  alignas(64) uint8_t posting_cells[kTidSize][ColumnStride(kPostingsMax)];

  static Scratch& OfThisThread() {
    thread_local std::unique_ptr<Scratch> scratch(new Scratch);
    return *scratch;
  }
};
static_assert(kItemTableSizeMax + 128 * kColumnsMax <= kTransformedSizeMax, "the item table's columns must fit");

// For the few words of one item, this beats a call to memcpy. `size` is a multiple of 8.
ALWAYS_INLINE void CopyWords(uint8_t* to, const uint8_t* from, size_t size) {
  size_t at = 0;
  for (; at + 16 <= size; at += 16) {
    memcpy(to + at, from + at, 16);
    __asm__(""); // Keeps the compiler from turning the loop back into that call.
  }
  if (at < size) memcpy(to + at, from + at, 8);
}

// An item is small if all of it goes in its row, with no null bitmap or posting list. In most indexes and in narrow
// tables, small items of one length lie one below the other. Such a run comes out as it would item by item, but faster.
template <Kind kind>
struct SmallItem {
  static constexpr size_t kHeaderSize = kind == kHeap ? kHeapHeaderSize : kIndexHeaderSize;

  static bool Fits(size_t size, size_t prefix_size) { return size >= kHeaderSize && size - kHeaderSize <= prefix_size; }

  static ALWAYS_INLINE bool HasPlainHeader(const uint8_t* header) {
    if constexpr (kind == kHeap) return header[kHeapHoff] == kHeapHeaderSize;
    else return !(Load<uint16_t>(header + kIndexInfo) & kAlternativeTid);
  }
};

// Items are visited from the end of a page back, or in no order at all, which the CPU does not foresee. So with each
// item, the same place in the frame's next page is asked for, a page's worth of work before it is needed.
ALWAYS_INLINE void PrefetchInNextPage(const uint8_t* page_in_frame, size_t offset, size_t size) {
  uintptr_t start = reinterpret_cast<uintptr_t>(page_in_frame) + kPageSize + offset;
  for (size_t at = 0; at < size; at += 64) __builtin_prefetch(reinterpret_cast<const void*>(start + at));
}

// A heap tuple's ctid is usually its own place. Less its page's number in the frame and its own item number, that is
// the same for every tuple. `sign` is -1 to take them off and 1 to put them back.
ALWAYS_INLINE void ShiftCtid(const uint8_t* from, uint8_t* to, int sign, size_t page_number, size_t index) {
  uint32_t block = SwapHalves(Load<uint32_t>(from + kHeapCtid)) + sign * int(page_number);
  uint16_t item = Load<uint16_t>(from + kHeapCtid + 4) + sign * int(index + 1);
  Store(to + kHeapCtid, SwapHalves(block));
  Store(to + kHeapCtid + 4, item);
}
