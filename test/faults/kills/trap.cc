// Preloaded into a command, to send SIGKILL to its process group at an exact point of its work.
//
//   TRAP_COUNTER  A file of two 64-bit numbers, shared by all the command's processes: how many calls have changed a
//                 file or sent something so far, and the number of the call that is not to happen.
//   TRAP_AFTER    Such as "link /backups/": the kill follows the first such call on a path that holds the text.
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

int64_t* counter;
const char* after;

__attribute__((constructor)) void Arm() {
  after = getenv("TRAP_AFTER");
  const char* path = getenv("TRAP_COUNTER");
  if (!path) return;
  int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR);
  void* shared = mmap(nullptr, 2 * sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (shared == MAP_FAILED) abort();
  counter = static_cast<int64_t*>(shared);
  close(fd);
}

void Count() {
  if (counter && __atomic_add_fetch(&counter[0], 1, __ATOMIC_SEQ_CST) == counter[1]) kill(0, SIGKILL);
}

void Follow(const char* call, long path) {
  size_t length = strlen(call);
  if (!after || strncmp(after, call, length) != 0 || after[length] != ' ') return;
  if (strstr(reinterpret_cast<const char*>(path), after + length + 1)) kill(0, SIGKILL);
}

// Threads wake each other by writing to pipes and event descriptors, which is no work.
bool IsFileOrSocket(long fd) {
  struct stat facts;
  return static_cast<int>(fd) > STDERR_FILENO && fstat(fd, &facts) == 0 && (S_ISREG(facts.st_mode) || S_ISSOCK(facts.st_mode));
}

}  // namespace

// Every one of these takes at most six arguments, each in an integer register.
#define TRAP(name, counts, path)                                                           \
  extern "C" long Trap_##name(long, long, long, long, long, long) __asm__(#name);          \
  long Trap_##name(long a, long b, long c, long d, long e, long f) {                       \
    static auto real = reinterpret_cast<decltype(&Trap_##name)>(dlsym(RTLD_NEXT, #name));  \
    if (counts) Count();                                                                   \
    long result = real(a, b, c, d, e, f);                                                  \
    if (path && static_cast<int>(result) >= 0) Follow(#name, path);                        \
    return result;                                                                         \
  }

TRAP(open64, b & O_CREAT, a)
TRAP(write, IsFileOrSocket(a), 0)
TRAP(writev, IsFileOrSocket(a), 0)
TRAP(pwrite64, true, 0)
TRAP(pwritev64v2, true, 0)
TRAP(ftruncate64, true, 0)
TRAP(fallocate64, true, 0)
TRAP(fchmod, true, 0)
TRAP(fsync, true, 0)
TRAP(syncfs, true, 0)
TRAP(mkdir, true, a)
TRAP(rmdir, true, a)
TRAP(unlink, true, a)
TRAP(link, true, b)
TRAP(rename, true, b)
TRAP(symlink, true, b)
