// How PostgreSQL lays out a page.
//
//   0        24             pd_lower       pd_upper                pd_special   8192
//   | header | line pointers ->  | free space |  <- items, last first  | special area |
//
// A line pointer is 32 bits: its item's offset (15), a state (2) and its item's length (15). Items start on 8-byte
// boundaries. A pointer of length 0 has no item: it is unused, dead, or redirects to another pointer.
//
// A table's page has no special area. Its items are heap tuples:
//
//   0      4      8     12           18          20         22       23            t_hoff
//   | xmin | xmax | cid | ctid (6)   | infomask2 | infomask | t_hoff | null bitmap | the row's values
//
// An index's page has a special area of 8 or 16 bytes, and its items are usually index tuples:
//
//   0           6        8
//   | tid (6)   | t_info | the key | a b-tree's posting list: the tids of more rows with that key
//
// A tid is a block number, as its high then its low 16 bits, and an item number counted from 1.
#pragma once

#include "bytes.h"

constexpr size_t kPageSize = 8192;
constexpr size_t kPdChecksum = 8, kPdLower = 12, kPdUpper = 14, kPdSpecial = 16, kPdSizeAndVersion = 18;
constexpr size_t kPageHeaderSize = 24, kLinePointerSize = 4, kSpecialSizeMax = 16;
constexpr size_t kHeapCtid = 12, kHeapHoff = 22, kHeapHeaderSize = 24;
constexpr size_t kIndexInfo = 6, kIndexHeaderSize = 8, kTidSize = 6;
// Set in t_info when the tid field holds something else.
constexpr uint16_t kAlternativeTid = 0x2000;

constexpr size_t AlignItem(size_t size) { return (size + 7) & ~size_t{7}; }

struct PageBounds {
  size_t lower, upper, special;

  explicit PageBounds(const uint8_t* page)
      : lower(Load<uint16_t>(page + kPdLower)),
        upper(Load<uint16_t>(page + kPdUpper)),
        special(Load<uint16_t>(page + kPdSpecial)) {}

  bool AreSane() const {
    return kPageHeaderSize <= lower && lower <= upper && upper <= special && special <= kPageSize &&
           kPageSize - special <= kSpecialSizeMax && lower % kLinePointerSize == 0 && (upper | special) % 8 == 0;
  }
  size_t PointerCount() const { return (lower - kPageHeaderSize) / kLinePointerSize; }
};

struct LinePointer {
  uint32_t offset, state, length;

  static uint32_t BitsAt(const uint8_t* page, size_t index) {
    return Load<uint32_t>(page + kPageHeaderSize + index * kLinePointerSize);
  }
  static LinePointer Read(const uint8_t* page, size_t index) {
    uint32_t bits = BitsAt(page, index);
    return {bits & 0x7FFF, bits >> 15 & 3, bits >> 17};
  }
  void Write(uint8_t* page, size_t index) const {
    Store<uint32_t>(page + kPageHeaderSize + index * kLinePointerSize, offset | state << 15 | length << 17);
  }
};

// Finds out whether items cover the space from pd_upper to pd_special exactly once. If their edges cancel in pairs, but
// for those two, every byte is covered an odd number of times; and if their sizes add up to the space, that is once.
class Tiling {
 public:
  explicit Tiling(const PageBounds& bounds)
      : upper_(bounds.upper), special_(bounds.special), unclaimed_(special_ - upper_), previous_(special_) {}

  // Where the last item starts, and so where the next usually ends.
  size_t Previous() const { return previous_; }

  bool HasRoom(size_t offset, size_t size) const {
    return size <= unclaimed_ && offset >= upper_ && offset <= special_ - size;
  }

  // Both are multiples of 8 for which there is room.
  void Claim(size_t offset, size_t size) {
    if (offset + size != previous_) {
      Flip(previous_);
      Flip(offset + size);
    }
    previous_ = offset;
    unclaimed_ -= size;
  }

  // Ends the page.
  bool IsExact() {
    Flip(previous_);
    Flip(upper_);
    uint64_t left = unclaimed_;
    for (uint64_t word : edges_) left |= word;
    return left == 0;
  }

 private:
  void Flip(size_t offset) { edges_[offset / 8 / 64] ^= uint64_t{1} << offset / 8 % 64; }

  const size_t upper_, special_;
  size_t unclaimed_, previous_;
  uint64_t edges_[kPageSize / 8 / 64 + 1] = {};
};

// A tid's block number, whose halves are stored in the opposite order to the machine's.
ALWAYS_INLINE uint32_t SwapHalves(uint32_t value) { return value << 16 | value >> 16; }

// Where a b-tree tuple's posting list starts and how many tids it holds. Such a tuple keeps both in its own tid field.
// Anything else, or a list that would not fit, gives a count of 0.
struct PostingList {
  size_t offset, count;

  static ALWAYS_INLINE PostingList Of(const uint8_t* header, size_t item_size) {
    constexpr uint16_t kIsPosting = 0x2000, kCountMask = 0x0FFF;
    uint16_t item = Load<uint16_t>(header + 4);
    if (!(Load<uint16_t>(header + kIndexInfo) & kAlternativeTid) || !(item & kIsPosting)) return {item_size, 0};
    size_t offset = SwapHalves(Load<uint32_t>(header)), count = item & kCountMask;
    bool fits = count > 0 && offset >= kIndexHeaderSize && offset % 8 == 0 &&
                offset + AlignItem(count * kTidSize) == item_size;
    return fits ? PostingList{offset, count} : PostingList{item_size, 0};
  }
};
