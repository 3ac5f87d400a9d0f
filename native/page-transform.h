// The page transform. A compressor sees a page as rows, in which each field interrupts the one before. This takes a
// frame of pages apart into tables of bytes and stores those by column, so that like stands beside like: transaction
// ids become constants, and serial keys runs of ones. It needs no catalog, and any bytes at all come back exactly.
// docs/internals/format.md specifies the result, under "Codec 3".
#pragma once

#include "columns.h"

constexpr size_t kFrameSizeMax = 1 << 20;
constexpr size_t kTransformedSizeMax = 2 << 20;
// How many bytes of an item, after its header, can go into columns.
constexpr size_t kPrefixSizeMax = 128;

struct Transformed {
  // Consecutive stretches of the output. None when the frame is not worth transforming.
  std::vector<Section> sections;
  // Whether some item had more than the prefix, so that a longer prefix would make a difference.
  bool has_longer_items = false;
};

// `prefix_size` is a multiple of 8, and `out` has room for kTransformedSizeMax bytes.
Transformed TransformPages(ConstBytes frame, size_t prefix_size, uint8_t* out);

// False unless `transformed` is valid and gives exactly `frame.size` bytes. It need not be trusted.
bool UntransformPages(ConstBytes transformed, Bytes frame);

// Whether UntransformPages would give exactly these bytes.
bool UntransformsTo(ConstBytes transformed, ConstBytes frame);
