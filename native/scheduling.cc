// A thread's scheduling class, which Node cannot set; src/host/thread-class.ts has the types.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "arguments.h"
#include "bindings.h"

namespace {

// Returns 0 or a negated errno. The system call itself, because musl's wrapper always fails.
Napi::Value SetThreadPolicy(const Napi::CallbackInfo& info) {
  const pid_t thread = IntegerArgument(info, 0);
  const int policy = IntegerArgument(info, 1);
  const sched_param parameters{};
  return Napi::Number::New(info.Env(), syscall(SYS_sched_setscheduler, thread, policy, &parameters) < 0 ? -errno : 0);
}

}  // namespace

void RegisterScheduling(Napi::Env env, Napi::Object exports) {
  exports["setThreadPolicy"] = Napi::Function::New<SetThreadPolicy>(env);
}
