// Storing tables by column, each column in the form that will compress best. See "Codec 3" in docs/internals/format.md.
#pragma once

#include <vector>

#include "table.h"

// What a stretch of the output is best compressed with.
enum class Coder : uint8_t {
  kNone,     // Noise.
  kEntropy,  // Some byte values are commoner than others, but looking for repeats would be time lost.
  kRuns,     // Nearly constant, or too short to have a stretch of its own.
  kTail,     // The bytes that are in no table.
};

struct Section {
  size_t end;
  Coder coder;
};

// Appends the tables' columns to `out` from `at` on, grouped by coder, and makes `directory` describe them.
// Returns the new end, or 0 if they do not fit. The last section is left open, for the directory to join.
size_t WriteTables(const std::vector<Table>& tables, Bytes out, size_t at, std::vector<uint8_t>& directory,
                   std::vector<Section>& sections);

// Reads the directory's tables one after another. Trusts nothing.
class TableReader {
 public:
  // Columns lie within `body`. Those that are stored as differences are summed into `scratch`.
  TableReader(ConstBytes body, ConstBytes directory, Bytes scratch)
      : body_(body), directory_(directory), scratch_(scratch) {}

  bool Read(size_t width, size_t rows_max, Table& table);
  bool IsAtEnd() const { return directory_.size == 0; }

 private:
  ConstBytes body_, directory_;
  Bytes scratch_;
};
