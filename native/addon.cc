#include "bindings.h"

static Napi::Object Init(Napi::Env env, Napi::Object exports) {
  RegisterDirectIo(env, exports);
  RegisterExtendedAttributes(env, exports);
  RegisterFileLock(env, exports);
  RegisterFuse(env, exports);
  RegisterScheduling(env, exports);
  RegisterSockets(env, exports);
  RegisterMemory(env, exports);
  RegisterChecksums(env, exports);
  RegisterPageTransform(env, exports);
  return exports;
}

NODE_API_MODULE(direct_backup, Init)
