// flock(2), which Node lacks.
#include <sys/file.h>

#include <cerrno>

#include "arguments.h"
#include "bindings.h"

namespace {

// Takes an exclusive lock on a descriptor without waiting. Returns 0 or a negated errno.
Napi::Value TryLock(const Napi::CallbackInfo& info) {
  return Napi::Number::New(info.Env(), flock(IntegerArgument(info, 0), LOCK_EX | LOCK_NB) < 0 ? -errno : 0);
}

}  // namespace

void RegisterFileLock(Napi::Env env, Napi::Object exports) { exports["tryLock"] = Napi::Function::New<TryLock>(env); }
