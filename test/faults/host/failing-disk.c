// Preloaded into the command, this makes calls on the files below one path fail.
//   FAULT_UNDER   the path
//   FAULT_LOG     a file that gets a line for each such call: "<call> <path>", or "FAILED <call> <path>"
//   FAULT_CALL, FAULT_AT, FAULT_ERRNO   which call fails, at which use (from 1), and how
//   FAULT_SPREADS the calls that always fail after that, as a list like " write sync "
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static const char* setting(const char* name) { return getenv(name) ?: ""; }

static int fails(const char* call, const char* path) {
  static atomic_int uses, has_failed;
  const char* under = getenv("FAULT_UNDER");
  if (!under || !path || strncmp(path, under, strlen(under)) != 0) return 0;
  char line[PATH_MAX + 64];
  snprintf(line, sizeof line, " %s ", call);
  const int is_due = strcmp(call, setting("FAULT_CALL")) == 0 && ++uses == atoi(setting("FAULT_AT"));
  const int is_failing = is_due || (has_failed && strstr(setting("FAULT_SPREADS"), line));
  if (is_due) has_failed = 1;
  const int log = REAL(open64)(setting("FAULT_LOG"), O_WRONLY | O_APPEND | O_CLOEXEC);
  REAL(write)(log, line, snprintf(line, sizeof line, "%s%s %s\n", is_failing ? "FAILED " : "", call, path));
  close(log);
  if (is_failing) errno = atoi(setting("FAULT_ERRNO"));
  return is_failing;
}

static int fails_on(const char* call, int fd) {
  char link[32], path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  return REAL(readlink)(link, path, sizeof path - 1) > 0 && fails(call, path);
}

#define WRAP(type, name, parameters, arguments, is_failing) \
  type name parameters { return (is_failing) ? -1 : REAL(name) arguments; }

WRAP(ssize_t, read, (int fd, void* to, size_t n), (fd, to, n), fails_on("read", fd))
WRAP(ssize_t, pread64, (int fd, void* to, size_t n, off64_t at), (fd, to, n, at), fails_on("read", fd))
WRAP(ssize_t, preadv64v2, (int fd, const struct iovec* v, int n, off64_t at, int f), (fd, v, n, at, f), fails_on("read", fd))
WRAP(ssize_t, readlink, (const char* path, char* to, size_t n), (path, to, n), fails("readlink", path))
WRAP(ssize_t, write, (int fd, const void* from, size_t n), (fd, from, n), fails_on("write", fd))
WRAP(ssize_t, pwrite64, (int fd, const void* from, size_t n, off64_t at), (fd, from, n, at), fails_on("write", fd))
WRAP(ssize_t, pwritev64v2, (int fd, const struct iovec* v, int n, off64_t at, int f), (fd, v, n, at, f), fails_on("write", fd))
WRAP(int, fsync, (int fd), (fd), fails_on("sync", fd))
WRAP(int, fdatasync, (int fd), (fd), fails_on("sync", fd))
WRAP(int, ftruncate64, (int fd, off64_t n), (fd, n), fails_on("truncate", fd))
WRAP(int, fallocate64, (int fd, int mode, off64_t at, off64_t n), (fd, mode, at, n), fails_on("allocate", fd))
WRAP(int, mkdir, (const char* path, mode_t mode), (path, mode), fails("mkdir", path))
WRAP(int, link, (const char* from, const char* to), (from, to), fails("link", to))
WRAP(int, symlink, (const char* from, const char* to), (from, to), fails("symlink", to))
WRAP(int, rename, (const char* from, const char* to), (from, to), fails("rename", to))
WRAP(int, unlink, (const char* path), (path), fails("remove", path))
WRAP(int, scandir64,
     (const char* path, struct dirent64*** list, int (*keep)(const struct dirent64*),
      int (*order)(const struct dirent64**, const struct dirent64**)),
     (path, list, keep, order), fails("list", path))

int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  return fails(flags & O_CREAT ? "create" : "open", path) ? -1 : REAL(open64)(path, flags, mode);
}

// libuv's statx and the addon's asynchronous reads have no function of their own in libc.
long syscall(long number, ...) {
  static __thread int read_error;
  long a[6];
  va_list rest;
  va_start(rest, number);
  for (int i = 0; i < 6; i++) a[i] = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_statx && fails("stat", (const char*)a[1])) return -1;
  if (number == SYS_io_submit) read_error = fails_on("read", (*(struct iocb**)a[2])->aio_fildes) ? errno : 0;
  const long result = REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
  if (number == SYS_io_getevents && result == 1 && read_error) ((struct io_event*)a[3])->res = -read_error;
  return result;
}
