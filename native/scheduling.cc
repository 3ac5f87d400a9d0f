// Threads' scheduling classes; src/host/thread-class.ts has the types. On Linux a class and a nice value belong to one
// thread, and pass to the threads that it starts.
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "arguments.h"
#include "bindings.h"

namespace {

using Info = const Napi::CallbackInfo&;

Napi::Value ThreadId(Info info) { return Napi::Number::New(info.Env(), syscall(SYS_gettid)); }

// Returns 0 or a negated errno. The system call itself, because musl's wrapper always fails.
Napi::Value SetThreadPolicy(Info info) {
  const pid_t thread = IntegerArgument(info, 0);
  const int policy = IntegerArgument(info, 1);
  const sched_param parameters{};
  return Napi::Number::New(info.Env(), syscall(SYS_sched_setscheduler, thread, policy, &parameters) < 0 ? -errno : 0);
}

}  // namespace

void RegisterScheduling(Napi::Env env, Napi::Object exports) {
  exports["threadId"] = Napi::Function::New<ThreadId>(env);
  exports["setThreadPolicy"] = Napi::Function::New<SetThreadPolicy>(env);
}
