// An open file and the blocking calls on it. Every call returns a count or a negated errno, and is thread-safe.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <shared_mutex>
#include <string>

// How one transfer treats the page cache. The numbers are shared with src/io/native-io.ts.
enum class IoMode { kDirect = 0, kUncached = 1, kBuffered = 2, kDirectUnlocked = 3 };

// What Open learns. Doubles, because JavaScript reads this struct as a Float64Array.
struct FileFacts {
  double size;
  double mode;
  // What O_DIRECT needs offsets and addresses to be a multiple of: 0 when it is not in effect, 1 when unknown.
  double direct_alignment;
  double is_in_memory;
};

struct Transfer {
  uint8_t* data;
  size_t bytes;
  off_t position;
  IoMode mode;
  size_t alignment;
};

class IoFile {
 public:
  ~IoFile() { Close(); }

  int64_t Open(const std::string& path, int flags, mode_t mode, FileFacts* facts);
  int64_t Read(const Transfer& transfer);
  int64_t Write(const Transfer& transfer);
  int64_t Truncate(off_t bytes);
  int64_t Allocate(off_t position, off_t bytes);
  int64_t Sync();
  int64_t Evict();
  // EPERM when the kernel would not tell the truth.
  int64_t CachedBytes(off_t position, off_t bytes);
  // No other call may be running.
  int64_t Close();

 private:
  template <typename Call>
  int64_t InMode(IoMode mode, Call call);
  int64_t ReadOnce(uint8_t* data, size_t bytes, off_t position, IoMode mode);
  int64_t WriteAll(const Transfer& transfer);
  int64_t WriteBounced(const Transfer& transfer);
  int64_t WriteTail(const Transfer& transfer);

  int fd_ = -1;
  std::shared_mutex flag_mutex_;
  bool is_direct_ = false;
};
