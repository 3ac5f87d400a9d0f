// On ext4 and XFS, pread with O_DIRECT holds the inode's lock until the disk answers, and PostgreSQL's writes to the
// file wait for it. An asynchronous read gives the lock back as soon as it is queued.
#include "unlocked-read.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <vector>

namespace {

// Destroying a context takes tens of milliseconds, so the process keeps the few that it has needed at once.
class Contexts {
 public:
  aio_context_t Take() {
    std::lock_guard lock(mutex_);
    aio_context_t context = 0;
    if (!free_.empty()) {
      context = free_.back();
      free_.pop_back();
    } else if (syscall(SYS_io_setup, 1, &context) < 0) {
      return 0;  // Forbidden by seccomp, or past fs.aio-max-nr.
    }
    return context;
  }

  void Give(aio_context_t context) {
    std::lock_guard lock(mutex_);
    free_.push_back(context);
  }

 private:
  std::mutex mutex_;
  std::vector<aio_context_t> free_;
};

}  // namespace

std::optional<int64_t> UnlockedRead(int fd, uint8_t* data, size_t bytes, off_t position) {
  // Never freed: a read may still be under way when the process exits.
  static Contexts& contexts = *new Contexts;
  const aio_context_t context = contexts.Take();
  if (context == 0) return std::nullopt;

  iocb request{};
  request.aio_lio_opcode = IOCB_CMD_PREAD;
  request.aio_fildes = fd;
  request.aio_buf = reinterpret_cast<uintptr_t>(data);
  request.aio_nbytes = bytes;
  request.aio_offset = position;
  iocb* requests[] = {&request};
  if (syscall(SYS_io_submit, context, 1, requests) != 1) {
    contexts.Give(context);
    return std::nullopt;
  }

  io_event done{};
  long count;
  do {
    count = syscall(SYS_io_getevents, context, 1, 1, &done, nullptr);
  } while (count == 0 || (count < 0 && errno == EINTR));
  if (count < 0) {
    syscall(SYS_io_destroy, context);  // Returns only when the kernel is done with the buffer.
    return std::nullopt;
  }
  contexts.Give(context);
  if (done.res == -EINTR || done.res == -EAGAIN) return std::nullopt;
  return done.res;
}
