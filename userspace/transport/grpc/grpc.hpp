#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/event_loop.hpp"
#include "base/file_descriptor.hpp"
#include "base/time.hpp"
#include "net/listener.hpp"

namespace headgate {

enum class GrpcStatus : std::uint8_t {
  kOk = 0,
  kInvalidArgument = 3,
  kNotFound = 5,
  kResourceExhausted = 8,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

// A call with one request message. It stays valid until it is finished, even if the client has
// left. Use it on the thread of its loop.
class GrpcCall {
 public:
  std::string method;  // "/package.Service/Method"
  std::string token;   // the metadata headgate-token
  std::optional<Micros> timeout;
  std::string_view message;

  virtual void send(std::string_view reply) = 0;
  // Call it once.
  virtual void finish(GrpcStatus status, std::string_view detail) = 0;
  // A call that streams has to ask: the client has left, or the connection waits to close.
  [[nodiscard]] virtual bool should_end() const = 0;

  void answer(std::string_view reply) {
    send(reply);
    finish(GrpcStatus::kOk, {});
  }

 protected:
  ~GrpcCall() = default;
};

// If it throws, it must not have kept or finished the call: the server fails it.
using GrpcHandler = std::function<void(GrpcCall&)>;

struct GrpcWorker {
  EventLoop* loop = nullptr;
  GrpcHandler handle;
};

// Serves gRPC on one listener, spreading connections over the workers. Make it before their loops
// run, and destroy it after they have stopped for good.
class GrpcServer {
 public:
  GrpcServer(FileDescriptor listener, std::vector<GrpcWorker> workers,
             const std::optional<TlsIdentity>& tls);
  ~GrpcServer();

  // For connections made from now on. Any thread may call.
  void set_tls(const TlsIdentity& identity);

  // Closes the listener, sends GOAWAY, and waits a few seconds at most for the calls that clients
  // had begun. Call it while the loops run, and not on their threads.
  void shut_down();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
