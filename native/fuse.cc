// The system calls that a FUSE server needs and Node lacks. The protocol itself is in src/fuse.
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include <cerrno>
#include <cstring>
#include <string>

#include "arguments.h"
#include "bindings.h"

namespace {

// So that a busy device leaves the thread's other events their turn.
constexpr int kRequestsPerTurn = 32;

Napi::Value Outcome(const Napi::CallbackInfo& info, int result) {
  return Napi::Number::New(info.Env(), result < 0 ? -errno : result);
}

std::string PathArgument(const Napi::CallbackInfo& info, size_t index) {
  const Bytes bytes = BytesArgument(info, index);
  return {reinterpret_cast<const char*>(bytes.data), bytes.size};
}

// Takes the mount point, a name, the options, and whether it is read-only. Each call gives a negated errno on failure.
Napi::Value MountFuse(const Napi::CallbackInfo& info) {
  const std::string name = info[1].ToString(), options = info[2].ToString();
  const unsigned long flags = MS_NOSUID | MS_NODEV | (info[3].ToBoolean() ? MS_RDONLY : 0);
  const std::string point = PathArgument(info, 0), type = "fuse." + name;
  return Outcome(info, mount(name.c_str(), point.c_str(), type.c_str(), flags, options.c_str()));
}

Napi::Value Unmount(const Napi::CallbackInfo& info) {
  const std::string point = PathArgument(info, 0);
  return Outcome(info, umount2(point.c_str(), MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW));
}

// Takes room for two descriptors.
Napi::Value SocketPair(const Napi::CallbackInfo& info) {
  const Bytes pair = BytesArgument(info, 0);
  Require(info, pair.size == 2 * sizeof(int), "expected room for two descriptors");
  return Outcome(info, socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, reinterpret_cast<int*>(pair.data)));
}

// Takes a socket on which a descriptor has been sent.
Napi::Value ReceiveDescriptor(const Napi::CallbackInfo& info) {
  char byte;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  if (recvmsg(IntegerArgument(info, 0), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) < 0) return Outcome(info, -1);
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  int fd = -EBADMSG;
  if (header && header->cmsg_type == SCM_RIGHTS) memcpy(&fd, CMSG_DATA(header), sizeof fd);
  return Napi::Number::New(info.Env(), fd);
}

// Takes a descriptor, fallocate(2)'s mode, an offset and a length.
Napi::Value Fallocate(const Napi::CallbackInfo& info) {
  const auto argument = [&](size_t index) { return IntegerArgument(info, index); };
  return Outcome(info, fallocate(argument(0), argument(1), argument(2), argument(3)));
}

// Reads a device's requests on the thread's own event loop, for as long as the thread lives.
struct Watch {
  uv_poll_t poll;
  const int fd;
  const Bytes buffer;
  const Napi::ObjectReference buffer_owner;
  const Napi::FunctionReference callback;
  napi_async_cleanup_hook_handle cleanup;

  static void OnReadable(uv_poll_t* poll, int status, int) {
    const Watch& watch = *static_cast<Watch*>(poll->data);
    for (int turn = 0; turn < kRequestsPerTurn; turn++) {
      const ssize_t bytes = status < 0 ? 0 : read(watch.fd, watch.buffer.data, watch.buffer.size);
      // ENOENT is for a request that was taken back.
      if (bytes < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT)) return;
      if (!watch.Tell(bytes) || bytes <= 0) return void(uv_poll_stop(poll));
    }
  }

  // False once the thread is ending.
  bool Tell(ssize_t bytes) const {
    const Napi::Env env = callback.Env();
    const Napi::HandleScope scope(env);
    const napi_value argument = Napi::Number::New(env, bytes);
    return napi_make_callback(env, nullptr, buffer_owner.Value(), callback.Value(), 1, &argument, nullptr) == napi_ok;
  }

  static void OnCleanup(napi_async_cleanup_hook_handle, void* watch) {
    uv_close(reinterpret_cast<uv_handle_t*>(&static_cast<Watch*>(watch)->poll), [](uv_handle_t* poll) {
      const auto* closed = static_cast<Watch*>(poll->data);
      const auto cleanup = closed->cleanup;
      delete closed;
      napi_remove_async_cleanup_hook(cleanup);
    });
  }
};

// Takes the device, a buffer, and a callback that is given each request's length there, and at the end 0 or less.
Napi::Value WatchDevice(const Napi::CallbackInfo& info) {
  uv_loop_t* loop = nullptr;
  napi_get_uv_event_loop(info.Env(), &loop);
  auto* watch = new Watch{{}, int(IntegerArgument(info, 0)), BytesArgument(info, 1),
                          Napi::Persistent(info[1].As<Napi::Object>()), Napi::Persistent(info[2].As<Napi::Function>()), {}};
  if (const int failure = uv_poll_init(loop, &watch->poll, watch->fd)) {
    delete watch;
    return Napi::Number::New(info.Env(), failure);
  }
  watch->poll.data = watch;
  napi_add_async_cleanup_hook(info.Env(), Watch::OnCleanup, watch, &watch->cleanup);
  return Napi::Number::New(info.Env(), uv_poll_start(&watch->poll, UV_READABLE, Watch::OnReadable));
}

}  // namespace

void RegisterFuse(Napi::Env env, Napi::Object exports) {
  exports["mountFuse"] = Napi::Function::New<MountFuse>(env);
  exports["unmount"] = Napi::Function::New<Unmount>(env);
  exports["socketPair"] = Napi::Function::New<SocketPair>(env);
  exports["receiveDescriptor"] = Napi::Function::New<ReceiveDescriptor>(env);
  exports["fallocate"] = Napi::Function::New<Fallocate>(env);
  exports["watchDevice"] = Napi::Function::New<WatchDevice>(env);
}
