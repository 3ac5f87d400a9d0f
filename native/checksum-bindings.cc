#include <algorithm>

#include "arguments.h"
#include "bindings.h"
#include "crc32c.h"
#include "hash.h"
#include "page-checksum.h"

namespace {

// crc32c(data, previous)
Napi::Value CallCrc32c(const Napi::CallbackInfo& info) {
  Bytes data = BytesArgument(info, 0);
  return Napi::Number::New(info.Env(), Crc32c(data.data, data.size, IntegerArgument(info, 1)));
}

// crc32cCombine(first, second, secondBytes)
Napi::Value CallCrc32cCombine(const Napi::CallbackInfo& info) {
  uint32_t crc = Crc32cCombine(IntegerArgument(info, 0), IntegerArgument(info, 1), IntegerArgument(info, 2));
  return Napi::Number::New(info.Env(), crc);
}

// hash128(data, seed: bigint, digest)
void CallHash128(const Napi::CallbackInfo& info) {
  Bytes data = BytesArgument(info, 0), digest = BytesArgument(info, 2);
  Require(info, digest.size == kHashSize, "a digest is 16 bytes");
  bool lossless;
  Hash128(data.data, data.size, info[1].As<Napi::BigInt>().Uint64Value(&lossless), digest.data);
}

// hashPages(data, pageBytes, digests). The last page may be short.
void CallHashPages(const Napi::CallbackInfo& info) {
  Bytes data = BytesArgument(info, 0), digests = BytesArgument(info, 2);
  size_t page_size = IntegerArgument(info, 1);
  Require(info, page_size > 0 && (data.size + page_size - 1) / page_size * kHashSize <= digests.size, "too many pages");
  for (size_t at = 0; at < data.size; at += page_size, digests.data += kHashSize) {
    Hash128(data.data + at, std::min(page_size, data.size - at), 0, digests.data);
  }
}

// findUnsoundPages(data, pageBytes, firstBlock): their positions in `data`, counted in pages. A short page is ignored.
Napi::Value CallFindUnsoundPages(const Napi::CallbackInfo& info) {
  Bytes data = BytesArgument(info, 0);
  size_t page_size = IntegerArgument(info, 1);
  uint32_t first_block = IntegerArgument(info, 2);
  Require(info, page_size > 0 && page_size % 1024 == 0, "a page is a whole number of KiB");
  Napi::Array unsound = Napi::Array::New(info.Env());
  for (size_t page = 0; page < data.size / page_size; page++) {
    if (PageIsSound(data.data + page * page_size, page_size, first_block + page)) continue;
    unsound.Set(unsound.Length(), Napi::Number::New(info.Env(), page));
  }
  return unsound;
}

// Whether the WAL record at `at` passes its CRC. It runs on from page to page, around their headers.
bool RecordIsSound(Bytes wal, size_t page_size, size_t at) {
  constexpr size_t kPageHeader = 24, kRecordHeader = 24, kCrcAt = 20;
  auto take = [&](size_t size, auto use) {
    for (size_t run; size > 0; size -= run, at += run) {
      if ((at & (page_size - 1)) == 0) at += kPageHeader;
      run = std::min(size, page_size - (at & (page_size - 1)));
      if (at + run > wal.size) return false;
      use(wal.data + at, run);
    }
    return true;
  };
  uint8_t header[kRecordHeader], *to = header;
  if (!take(kRecordHeader, [&](const uint8_t* data, size_t size) { to = std::copy_n(data, size, to); })) return false;
  uint32_t size = Load<uint32_t>(header), crc = 0;
  return size >= kRecordHeader &&
         take(size - kRecordHeader, [&](const uint8_t* data, size_t run) { crc = Crc32c(data, run, crc); }) &&
         Crc32c(header, kCrcAt, crc) == Load<uint32_t>(header + kCrcAt);
}

// countSoundRecords(segment, pageBytes, starts): how many pass before the first that fails. `starts` holds 32-bit offsets.
Napi::Value CallCountSoundRecords(const Napi::CallbackInfo& info) {
  Bytes wal = BytesArgument(info, 0), starts = BytesArgument(info, 2);
  size_t page_size = IntegerArgument(info, 1), count = 0;
  Require(info, page_size >= 1024 && (page_size & (page_size - 1)) == 0, "a page is a power of two, of 1 KiB or more");
  while (count < starts.size / 4 && RecordIsSound(wal, page_size, Load<uint32_t>(starts.data + 4 * count))) count++;
  return Napi::Number::New(info.Env(), count);
}

}  // namespace

void RegisterChecksums(Napi::Env env, Napi::Object exports) {
  exports["crc32c"] = Napi::Function::New<CallCrc32c>(env);
  exports["crc32cCombine"] = Napi::Function::New<CallCrc32cCombine>(env);
  exports["countSoundRecords"] = Napi::Function::New<CallCountSoundRecords>(env);
  exports["hash128"] = Napi::Function::New<CallHash128>(env);
  exports["hashPages"] = Napi::Function::New<CallHashPages>(env);
  exports["findUnsoundPages"] = Napi::Function::New<CallFindUnsoundPages>(env);
}
