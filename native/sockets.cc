// What the kernel knows of sockets, and Node does not ask.
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/unix_diag.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "arguments.h"
#include "bindings.h"

namespace {

// Only sock_diag(7) tells a third process which socket is at the other end of a Unix socket.
int64_t AskPeer(int netlink, uint32_t inode) {
  struct {
    nlmsghdr header;
    unix_diag_req body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = AF_UNIX;
  request.body.udiag_ino = inode;
  request.body.udiag_show = UDIAG_SHOW_PEER;
  request.body.udiag_cookie[0] = request.body.udiag_cookie[1] = ~0u;
  if (send(netlink, &request, sizeof request, 0) < 0) return -errno;

  alignas(nlmsghdr) char reply[1024];
  const ssize_t bytes = recv(netlink, reply, sizeof reply, MSG_DONTWAIT);
  if (bytes < 0) return -errno;
  auto* header = reinterpret_cast<nlmsghdr*>(reply);
  if (!NLMSG_OK(header, static_cast<size_t>(bytes))) return -EIO;
  if (header->nlmsg_type == NLMSG_ERROR) return static_cast<nlmsgerr*>(NLMSG_DATA(header))->error;
  int left = header->nlmsg_len - NLMSG_LENGTH(sizeof(unix_diag_msg));
  auto* attribute = reinterpret_cast<rtattr*>(static_cast<unix_diag_msg*>(NLMSG_DATA(header)) + 1);
  for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left)) {
    if (attribute->rta_type == UNIX_DIAG_PEER) return *static_cast<uint32_t*>(RTA_DATA(attribute));
  }
  return 0;
}

// Takes a socket's inode. Returns its peer's, 0 if it has none, or a negated errno.
Napi::Value UnixPeer(const Napi::CallbackInfo& info) {
  const uint32_t inode = IntegerArgument(info, 0);
  const int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  const int64_t result = netlink < 0 ? -errno : AskPeer(netlink, inode);
  if (netlink >= 0) close(netlink);
  return Napi::Number::New(info.Env(), result);
}

// Takes a TCP socket's descriptor. Returns the bytes that its peer has not yet acknowledged, or a negated errno.
Napi::Value SendQueueBytes(const Napi::CallbackInfo& info) {
  int bytes = 0;
  const int result = ioctl(IntegerArgument(info, 0), SIOCOUTQ, &bytes) < 0 ? -errno : bytes;
  return Napi::Number::New(info.Env(), result);
}

}  // namespace

void RegisterSockets(Napi::Env env, Napi::Object exports) {
  exports["unixPeer"] = Napi::Function::New<UnixPeer>(env);
  exports["sendQueueBytes"] = Napi::Function::New<SendQueueBytes>(env);
}
