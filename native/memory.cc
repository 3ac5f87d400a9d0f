// Copying and freeing buffers, which Node 20 does slowly or not at all.
#include <cstring>

#include "arguments.h"
#include "bindings.h"

namespace {

// Takes the bytes, their target and an offset in it. The two may overlap.
void CopyBytes(const Napi::CallbackInfo& info) {
  const Bytes bytes = BytesArgument(info, 0);
  const Bytes target = BytesArgument(info, 1);
  const uint64_t at = IntegerArgument(info, 2);
  if (bytes.size == 0) return;
  Require(info, at <= target.size && bytes.size <= target.size - at, "the bytes do not fit");
  if (bytes.data != target.data + at) memmove(target.data + at, bytes.data, bytes.size);
}

// Gives an ArrayBuffer's memory back at once. Does nothing to one that cannot be detached.
void DetachBuffer(const Napi::CallbackInfo& info) { napi_detach_arraybuffer(info.Env(), info[0]); }

}  // namespace

void RegisterMemory(Napi::Env env, Napi::Object exports) {
  exports["copyBytes"] = Napi::Function::New<CopyBytes>(env);
  exports["detachBuffer"] = Napi::Function::New<DetachBuffer>(env);
}
