// Preloaded into a command, to send SIGKILL to its process group at an exact point of its work.
//
//   TRAP_COUNTER  A file that holds a Counter, shared by all the command's processes and by any server that it starts.
//   TRAP_AFTER    Such as "link /backups/": the kill follows the first such call on a path that holds the text.
//   TRAP_FROM     The same, for the call after which counting begins.
//   TRAP_ALL      If set, a server dies with the command, and none of its processes changes anything afterwards.
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

struct Counter {
  int64_t calls;  // That have changed a file or sent something so far.
  int64_t fatal;  // The number of the call that is not to happen.
  int64_t group;  // The command's process group. A server has others.
  int64_t has_begun;
};

Counter* counter;
const char* after;
const char* from;
bool kills_all;

__attribute__((constructor)) void Arm() {
  after = getenv("TRAP_AFTER");
  from = getenv("TRAP_FROM");
  kills_all = getenv("TRAP_ALL");
  const char* path = getenv("TRAP_COUNTER");
  if (!path) return;
  int fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR);
  void* shared = mmap(nullptr, sizeof *counter, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (shared == MAP_FAILED) abort();
  counter = static_cast<Counter*>(shared);
  close(fd);
  if (counter->group == 0) counter->group = getpgrp();
  if (kills_all && counter->group != getpgrp()) prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void Count() {
  if (!counter || (from && !counter->has_begun)) return;
  int64_t call = __atomic_add_fetch(&counter->calls, 1, __ATOMIC_SEQ_CST);
  if (call == counter->fatal) kill(-counter->group, SIGKILL);
  if (kills_all && counter->fatal > 0 && call >= counter->fatal) raise(SIGKILL);
}

bool Matches(const char* pattern, const char* call, long path) {
  size_t length = strlen(call);
  if (!pattern || strncmp(pattern, call, length) != 0 || pattern[length] != ' ') return false;
  return strstr(reinterpret_cast<const char*>(path), pattern + length + 1);
}

void Follow(const char* call, long path) {
  if (Matches(after, call, path)) kill(0, SIGKILL);
  if (counter && Matches(from, call, path)) counter->has_begun = 1;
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
TRAP(pwrite, true, 0)
TRAP(pwritev, true, 0)
TRAP(pwrite64, true, 0)
TRAP(pwritev64v2, true, 0)
TRAP(ftruncate64, true, 0)
TRAP(fallocate64, true, 0)
TRAP(fchmod, true, 0)
TRAP(fsync, true, 0)
TRAP(fdatasync, true, 0)
TRAP(syncfs, true, 0)
TRAP(mkdir, true, a)
TRAP(rmdir, true, a)
TRAP(unlink, true, a)
TRAP(link, true, b)
TRAP(rename, true, b)
TRAP(symlink, true, b)
