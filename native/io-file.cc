#include "io-file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "unlocked-read.h"

namespace {

constexpr int kRwfDontCache = 0x80;  // Linux 6.14; older headers lack it and older kernels answer EOPNOTSUPP.
// Linux 6.1. The packages are built with older headers, which lack the flag and its two fields.
constexpr unsigned kStatxDioAlign = 0x2000;
constexpr size_t kStatxDioAlignAt = 0x98;
#ifdef STATX_DIOALIGN
static_assert(kStatxDioAlign == STATX_DIOALIGN && kStatxDioAlignAt == offsetof(struct statx, stx_dio_mem_align));
#endif
constexpr size_t kBounceBytes = 4 << 20;
constexpr off_t kResidencyWindowBytes = 1 << 30;

template <typename Call>
int64_t Syscall(Call call) {
  for (;;) {
    int64_t result = call();
    if (result >= 0) return result;
    if (errno != EINTR) return -errno;
  }
}

bool IsDirect(IoMode mode) { return mode == IoMode::kDirect || mode == IoMode::kDirectUnlocked; }

int FlagsOf(IoMode mode) { return mode == IoMode::kUncached ? kRwfDontCache : 0; }

// ext4 accepts O_DIRECT on files that it then reads through the cache (data=journal, verity). Only statx tells.
unsigned DirectAlignment(int fd) {
  struct statx facts;
  if (statx(fd, "", AT_EMPTY_PATH, kStatxDioAlign, &facts) != 0 || !(facts.stx_mask & kStatxDioAlign)) return 1;
  uint32_t memory_and_offset[2];
  memcpy(memory_and_offset, reinterpret_cast<const char*>(&facts) + kStatxDioAlignAt, sizeof memory_and_offset);
  return std::max(memory_and_offset[0], memory_and_offset[1]);
}

// mincore rather than cachestat, which is newer and on overlayfs looks at the wrong inode.
int64_t ResidentPages(int fd, off_t position, size_t bytes, size_t page_bytes) {
  std::vector<unsigned char> pages((bytes + page_bytes - 1) / page_bytes);
  void* map = mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, fd, position);
  if (map == MAP_FAILED) return -errno;
  int64_t result = Syscall([&] { return mincore(map, bytes, pages.data()); });
  munmap(map, bytes);
  return result < 0 ? result : std::count_if(pages.begin(), pages.end(), [](unsigned char page) { return page & 1; });
}

}  // namespace

int64_t IoFile::Open(const std::string& path, int flags, mode_t mode, FileFacts* facts) {
  // O_NONBLOCK means nothing for a regular file, and keeps a FIFO from blocking the open.
  flags |= O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOATIME;
  int64_t fd;
  while ((fd = Syscall([&] { return open(path.c_str(), flags, mode); })) < 0) {
    if (fd == -EPERM && (flags & O_NOATIME)) {
      flags &= ~O_NOATIME;  // Only the owner may ask for it.
    } else if (fd == -EINVAL && (flags & O_DIRECT)) {
      flags &= ~(O_DIRECT | O_EXCL);  // The kernel refuses O_DIRECT only after it has created the file.
    } else {
      return fd;
    }
  }
  fd_ = static_cast<int>(fd);
  is_direct_ = flags & O_DIRECT;
  struct stat file;
  struct statfs system;
  if (fstat(fd_, &file) < 0) return -errno;
  facts->size = file.st_size;
  facts->mode = file.st_mode;
  facts->direct_alignment = is_direct_ ? DirectAlignment(fd_) : 0;
  facts->is_in_memory = fstatfs(fd_, &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
  return fd;
}

// O_DIRECT belongs to the descriptor and not to the call, so it may change only while no transfer runs.
template <typename Call>
int64_t IoFile::InMode(IoMode mode, Call call) {
  const bool direct = IsDirect(mode);
  {
    std::shared_lock lock(flag_mutex_);
    if (is_direct_ == direct) return call();
  }
  std::unique_lock lock(flag_mutex_);
  const int flags = fcntl(fd_, F_GETFL);
  if (flags < 0 || fcntl(fd_, F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) < 0) return -errno;
  is_direct_ = direct;
  return call();
}

int64_t IoFile::Read(const Transfer& transfer) {
  const bool direct = IsDirect(transfer.mode);
  return InMode(transfer.mode, [&]() -> int64_t {
    size_t done = 0;
    while (done < transfer.bytes) {
      // A direct read cannot continue from an odd offset, so it reads the partial block again.
      const size_t from = direct ? done - done % transfer.alignment : done;
      int64_t got = ReadOnce(transfer.data + from, transfer.bytes - from, transfer.position + from, transfer.mode);
      if (got < 0) return got;
      if (from + got <= done) return from + got;
      done = from + got;
      // Network file systems can return less than there is. Asking for the size is cheaper than another disk read.
      struct stat file;
      const bool is_short = direct && done < transfer.bytes;
      if (is_short && fstat(fd_, &file) == 0 && file.st_size <= transfer.position + off_t(done)) break;
    }
    return done;
  });
}

int64_t IoFile::ReadOnce(uint8_t* data, size_t bytes, off_t position, IoMode mode) {
  if (mode == IoMode::kDirectUnlocked) {
    if (std::optional<int64_t> result = UnlockedRead(fd_, data, bytes, position)) return *result;
  }
  iovec into{data, bytes};
  return Syscall([&] { return preadv2(fd_, &into, 1, position, FlagsOf(mode)); });
}

int64_t IoFile::Write(const Transfer& transfer) {
  if (transfer.mode != IoMode::kDirect) return WriteAll(transfer);
  Transfer blocks = transfer;
  blocks.bytes -= transfer.bytes % transfer.alignment;
  if (blocks.bytes > 0) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(blocks.data) % blocks.alignment == 0;
    int64_t result = is_aligned ? WriteAll(blocks) : WriteBounced(blocks);
    if (result < 0) return result;
  }
  if (blocks.bytes == transfer.bytes) return 0;
  return WriteTail({transfer.data + blocks.bytes, transfer.bytes - blocks.bytes,
                    transfer.position + off_t(blocks.bytes), IoMode::kBuffered, transfer.alignment});
}

int64_t IoFile::WriteAll(const Transfer& transfer) {
  return InMode(transfer.mode, [&]() -> int64_t {
    for (size_t done = 0; done < transfer.bytes;) {
      iovec rest{transfer.data + done, transfer.bytes - done};
      int64_t put = Syscall([&] { return pwritev2(fd_, &rest, 1, transfer.position + done, FlagsOf(transfer.mode)); });
      if (put < 0) return put;
      // A nearly full disk can stop a direct write at an odd offset. Continuing there would hide that behind EINVAL.
      if (transfer.mode == IoMode::kDirect) put -= put % transfer.alignment;
      if (put == 0) return -ENOSPC;
      done += put;
    }
    return 0;
  });
}

int64_t IoFile::WriteBounced(const Transfer& transfer) {
  const size_t capacity = std::min(transfer.bytes, kBounceBytes);
  std::unique_ptr<void, void (*)(void*)> bounce(aligned_alloc(transfer.alignment, capacity), free);
  if (!bounce) return -ENOMEM;
  auto* copy = static_cast<uint8_t*>(bounce.get());
  for (size_t done = 0; done < transfer.bytes; done += capacity) {
    const size_t bytes = std::min(capacity, transfer.bytes - done);
    memcpy(copy, transfer.data + done, bytes);
    int64_t result = WriteAll({copy, bytes, transfer.position + off_t(done), transfer.mode, transfer.alignment});
    if (result < 0) return result;
  }
  return 0;
}

// O_DIRECT cannot write part of a block, and padding it would overwrite whatever follows. So the last bytes pass
// through the cache, and their page is dropped once it is clean.
int64_t IoFile::WriteTail(const Transfer& transfer) {
  int64_t result = WriteAll(transfer);
  if (result < 0) return result;
  constexpr unsigned kWriteAndWait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  result = Syscall([&] { return sync_file_range(fd_, transfer.position, transfer.alignment, kWriteAndWait); });
  // The kernel reports a failed writeback once per descriptor: ignored here, it would not reach fsync either.
  if (result < 0 && result != -ENOSYS) return result;
  posix_fadvise(fd_, transfer.position, transfer.alignment, POSIX_FADV_DONTNEED);
  return 0;
}

int64_t IoFile::Truncate(off_t bytes) {
  return Syscall([&] { return ftruncate(fd_, bytes); });
}

int64_t IoFile::Allocate(off_t position, off_t bytes) {
  return Syscall([&] { return fallocate(fd_, 0, position, bytes); });
}

int64_t IoFile::Sync() {
  return Syscall([&] { return fsync(fd_); });
}

int64_t IoFile::Evict() { return -posix_fadvise(fd_, 0, 0, POSIX_FADV_DONTNEED); }

int64_t IoFile::CachedBytes(off_t position, off_t bytes) {
  const off_t page_bytes = sysconf(_SC_PAGESIZE);
  struct stat file;
  if (fstat(fd_, &file) < 0) return -errno;
  // To someone who neither owns the file nor may write it, mincore calls every page resident, even far past the end.
  const off_t past_end = (file.st_size / kResidencyWindowBytes + 2) * kResidencyWindowBytes;
  int64_t probe = ResidentPages(fd_, past_end, page_bytes, page_bytes);
  if (probe != 0) return probe < 0 ? probe : -EPERM;
  int64_t pages = 0;
  for (off_t done = 0; done < bytes; done += kResidencyWindowBytes) {
    int64_t found = ResidentPages(fd_, position + done, std::min(kResidencyWindowBytes, bytes - done), page_bytes);
    if (found < 0) return found;
    pages += found;
  }
  return std::min<int64_t>(pages * page_bytes, bytes);
}

int64_t IoFile::Close() {
  if (fd_ < 0) return 0;
  // Linux frees the descriptor even when close is interrupted, so it is never retried.
  return close(std::exchange(fd_, -1)) < 0 && errno != EINTR ? -errno : 0;
}
