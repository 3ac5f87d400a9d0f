// A thread's scheduling class and CPUs, which Node cannot set; src/linux/scheduling.ts has the types. A setter returns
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

// The kernel's sched_attr, which only recent C libraries declare.
struct Attributes {
  uint32_t size;
  uint32_t policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t runtime_ns;
  uint64_t deadline_ns;
  uint64_t period_ns;
};

Napi::Value SetThreadPolicy(Info info) {
  const pid_t thread = IntegerArgument(info, 0);
  Attributes attributes{};
  attributes.size = sizeof attributes;
  attributes.policy = IntegerArgument(info, 1);
  attributes.nice = IntegerArgument(info, 2);
  attributes.runtime_ns = IntegerArgument(info, 3);
  return Outcome(info, syscall(SYS_sched_setattr, thread, &attributes, 0));
}

void YieldCpu(Info) { sched_yield(); }

Napi::Value SetThreadCpus(Info info) {
  const pid_t thread = IntegerArgument(info, 0);
  const Bytes mask = BytesArgument(info, 1);
  return Outcome(info, syscall(SYS_sched_setaffinity, thread, mask.size, mask.data));
}

}  // namespace

void RegisterScheduling(Napi::Env env, Napi::Object exports) {
  exports["setThreadPolicy"] = Napi::Function::New<SetThreadPolicy>(env);
  exports["yieldCpu"] = Napi::Function::New<YieldCpu>(env);
  exports["setThreadCpus"] = Napi::Function::New<SetThreadCpus>(env);
}
