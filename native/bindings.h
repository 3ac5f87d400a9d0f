// The addon's calls, a group per file. Only these files know about Node; the algorithms do not.
#pragma once

#include <napi.h>

void RegisterDirectIo(Napi::Env env, Napi::Object exports);
void RegisterExtendedAttributes(Napi::Env env, Napi::Object exports);
void RegisterFileLock(Napi::Env env, Napi::Object exports);
void RegisterFuse(Napi::Env env, Napi::Object exports);
void RegisterScheduling(Napi::Env env, Napi::Object exports);
void RegisterSockets(Napi::Env env, Napi::Object exports);
void RegisterMemory(Napi::Env env, Napi::Object exports);
void RegisterChecksums(Napi::Env env, Napi::Object exports);
void RegisterPageTransform(Napi::Env env, Napi::Object exports);
