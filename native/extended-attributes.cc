// getxattr(2), fsetxattr(2) and fremovexattr(2), which Node lacks.
#include <linux/limits.h>
#include <sys/xattr.h>

#include <cerrno>
#include <string>

#include "arguments.h"
#include "bindings.h"

namespace {

// Takes a path's bytes and a name. Returns the value or a negated errno.
Napi::Value GetAttribute(const Napi::CallbackInfo& info) {
  Bytes bytes = BytesArgument(info, 0);
  std::string path(reinterpret_cast<const char*>(bytes.data), bytes.size);
  std::string name = info[1].As<Napi::String>();
  // Most files have none, and the kernel would clear a buffer of the size that it is offered.
  if (getxattr(path.c_str(), name.c_str(), nullptr, 0) < 0) return Napi::Number::New(info.Env(), -errno);
  std::string value(XATTR_SIZE_MAX, '\0');
  ssize_t size = getxattr(path.c_str(), name.c_str(), value.data(), value.size());
  if (size < 0) return Napi::Number::New(info.Env(), -errno);
  return Napi::Buffer<char>::Copy(info.Env(), value.data(), static_cast<size_t>(size));
}

// Takes a descriptor, a name and a value. Returns 0 or a negated errno.
Napi::Value SetAttribute(const Napi::CallbackInfo& info) {
  std::string name = info[1].As<Napi::String>();
  Bytes value = BytesArgument(info, 2);
  int outcome = fsetxattr(IntegerArgument(info, 0), name.c_str(), value.data, value.size, 0);
  return Napi::Number::New(info.Env(), outcome < 0 ? -errno : 0);
}

// Takes a descriptor and a name. Returns 0 or a negated errno.
Napi::Value RemoveAttribute(const Napi::CallbackInfo& info) {
  int fd = IntegerArgument(info, 0);
  std::string name = info[1].As<Napi::String>();
  // Removing an ACL that is not there would still cost a journal entry.
  bool has_failed = fgetxattr(fd, name.c_str(), nullptr, 0) < 0 || fremovexattr(fd, name.c_str()) < 0;
  return Napi::Number::New(info.Env(), has_failed ? -errno : 0);
}

}  // namespace

void RegisterExtendedAttributes(Napi::Env env, Napi::Object exports) {
  exports["getAttribute"] = Napi::Function::New<GetAttribute>(env);
  exports["setAttribute"] = Napi::Function::New<SetAttribute>(env);
  exports["removeAttribute"] = Napi::Function::New<RemoveAttribute>(env);
}
