// A thread's scheduling class and CPUs, which Node cannot set; src/host/thread-class.ts has the types. Each call returns
// 0 or a negated errno.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "arguments.h"
#include "bindings.h"

namespace {

using Info = const Napi::CallbackInfo&;

Napi::Value Outcome(Info info, long result) { return Napi::Number::New(info.Env(), result < 0 ? -errno : 0); }

// The system call itself, because musl's wrapper always fails.
Napi::Value SetThreadPolicy(Info info) {
  const pid_t thread = IntegerArgument(info, 0);
  const int policy = IntegerArgument(info, 1);
  const sched_param parameters{};
  return Outcome(info, syscall(SYS_sched_setscheduler, thread, policy, &parameters));
}

Napi::Value SetThreadCpus(Info info) {
  const pid_t thread = IntegerArgument(info, 0);
  const Bytes mask = BytesArgument(info, 1);
  return Outcome(info, syscall(SYS_sched_setaffinity, thread, mask.size, mask.data));
}

}  // namespace

void RegisterScheduling(Napi::Env env, Napi::Object exports) {
  exports["setThreadPolicy"] = Napi::Function::New<SetThreadPolicy>(env);
  exports["setThreadCpus"] = Napi::Function::New<SetThreadCpus>(env);
}
