// JavaScript's view of files and aligned memory; src/io/native-io.ts has the types. Blocking calls promise a count
// or a negated errno.
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <unordered_map>

#include "arguments.h"
#include "bindings.h"
#include "io-file.h"
#include "io-pool.h"

namespace {

using Info = const Napi::CallbackInfo&;

struct IoState {
  explicit IoState(Napi::Env env) : pool(env) {}

  IoPool pool;
  // Keyed by a handle that is never reused, so that a late call cannot reach another file's descriptor.
  std::unordered_map<uint64_t, std::shared_ptr<IoFile>> files;
  uint64_t next_handle = 1;
};

IoState& StateOf(Info info) { return *info.Env().GetInstanceData<IoState>(); }

// Runs `call` on the pool, for the file whose handle is the first argument.
template <typename Call>
Napi::Value Submit(Info info, Call call, Napi::Value memory = Napi::Value()) {
  IoState& state = StateOf(info);
  auto found = state.files.find(IntegerArgument(info, 0));
  Require(info, found != state.files.end(), "expected an open file");
  return state.pool.Submit([file = found->second, call] { return call(*file); }, memory);
}

Napi::Value NewFile(Info info) {
  IoState& state = StateOf(info);
  state.files[state.next_handle] = std::make_shared<IoFile>();
  return Napi::Number::New(info.Env(), state.next_handle++);
}

Napi::Value Open(Info info) {
  const Bytes name = BytesArgument(info, 1);
  const std::string path(name.data, name.data + name.size);
  const int flags = IntegerArgument(info, 2);
  const mode_t mode = IntegerArgument(info, 3);
  const Bytes facts = BytesArgument(info, 4);
  Require(info, facts.size == sizeof(FileFacts), "expected room for a file's facts");
  auto* out = reinterpret_cast<FileFacts*>(facts.data);
  return Submit(info, [=](IoFile& file) { return file.Open(path, flags, mode, out); }, info[4]);
}

template <int64_t (IoFile::*Method)(const Transfer&)>
Napi::Value WithTransfer(Info info) {
  const Bytes bytes = BytesArgument(info, 1);
  const off_t position = IntegerArgument(info, 2);
  const auto mode = static_cast<IoMode>(IntegerArgument(info, 3));
  const Transfer transfer{bytes.data, bytes.size, position, mode, IntegerArgument(info, 4)};
  return Submit(info, [=](IoFile& file) { return (file.*Method)(transfer); }, info[1]);
}

template <int64_t (IoFile::*Method)(off_t, off_t)>
Napi::Value WithRange(Info info) {
  const off_t position = IntegerArgument(info, 1), bytes = IntegerArgument(info, 2);
  return Submit(info, [=](IoFile& file) { return (file.*Method)(position, bytes); });
}

template <int64_t (IoFile::*Method)()>
Napi::Value WithFile(Info info) {
  return Submit(info, [](IoFile& file) { return (file.*Method)(); });
}

Napi::Value Truncate(Info info) {
  return Submit(info, [bytes = IntegerArgument(info, 1)](IoFile& file) { return file.Truncate(bytes); });
}

Napi::Value Close(Info info) {
  Napi::Value closed = WithFile<&IoFile::Close>(info);
  StateOf(info).files.erase(IntegerArgument(info, 0));
  return closed;
}

Napi::Value SyncFileSystem(Info info) {
  const int fd = IntegerArgument(info, 0);
  return StateOf(info).pool.Submit([fd]() -> int64_t { return syncfs(fd) < 0 ? -errno : 0; }, Napi::Value());
}

Napi::Value BytesToBoundary(Info info) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(BytesArgument(info, 0).data);
  return Napi::Number::New(info.Env(), -address & (IntegerArgument(info, 1) - 1));
}

void AdviseHugePages(Info info) {
  const Bytes bytes = BytesArgument(info, 0);
  madvise(bytes.data, bytes.size, MADV_HUGEPAGE);  // Only advice: a kernel without huge pages refuses it.
}

void DiscardPages(Info info) {
  const Bytes bytes = BytesArgument(info, 0);
  madvise(bytes.data, bytes.size, MADV_DONTNEED);  // Locked memory stays, which does no harm.
}

}  // namespace

void RegisterDirectIo(Napi::Env env, Napi::Object exports) {
  auto* state = new IoState(env);
  env.SetInstanceData(state);
  // Hooks run newest first and before the heap is freed, so when a worker is terminated the kernel is done with
  // its buffers before they, or the pool's way of waking JavaScript, go.
  env.AddCleanupHook([state] {
    state->pool.Stop();
    state->files.clear();
  });

  exports["newFile"] = Napi::Function::New<NewFile>(env);
  exports["openFile"] = Napi::Function::New<Open>(env);
  exports["readFile"] = Napi::Function::New<WithTransfer<&IoFile::Read>>(env);
  exports["writeFile"] = Napi::Function::New<WithTransfer<&IoFile::Write>>(env);
  exports["truncateFile"] = Napi::Function::New<Truncate>(env);
  exports["allocateFile"] = Napi::Function::New<WithRange<&IoFile::Allocate>>(env);
  exports["syncFile"] = Napi::Function::New<WithFile<&IoFile::Sync>>(env);
  exports["evictFile"] = Napi::Function::New<WithFile<&IoFile::Evict>>(env);
  exports["cachedFileBytes"] = Napi::Function::New<WithRange<&IoFile::CachedBytes>>(env);
  exports["closeFile"] = Napi::Function::New<Close>(env);
  exports["syncFileSystem"] = Napi::Function::New<SyncFileSystem>(env);
  exports["bytesToBoundary"] = Napi::Function::New<BytesToBoundary>(env);
  exports["adviseHugePages"] = Napi::Function::New<AdviseHugePages>(env);
  exports["discardPages"] = Napi::Function::New<DiscardPages>(env);
}
