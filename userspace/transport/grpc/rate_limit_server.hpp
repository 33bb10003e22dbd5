#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/time.hpp"
#include "net/listener.hpp"

namespace headgate {

// The views last until the call is answered.
struct RateLimitQuery {
  struct Descriptor {
    std::vector<std::pair<std::string_view, std::string_view>> entries;
    std::optional<std::uint64_t> hits_addend;
    bool negative_hits = false;
  };
  std::vector<Descriptor> descriptors;
  std::uint32_t hits_addend = 0;
  std::string_view token;
  std::optional<Instant> deadline;
};

struct RateLimitVerdict {
  // What every descriptor's status reports.
  struct Status {
    std::string_view name;
    std::int64_t quota = 0;
    std::int64_t window_seconds = 0;
    std::int64_t remaining = 0;
    std::int64_t reset_seconds = 0;
  };
  bool over_limit = false;
  std::optional<Status> status;
  std::string header_lines;  // as in HTTP/1.1
  std::string body;
};

// It stays valid until it is answered or failed: once, on any thread.
class RateLimitCall {
 public:
  enum class Fault : std::uint8_t { kInvalidArgument, kUnauthenticated, kInternal };

  RateLimitQuery query;

  virtual void answer(const RateLimitVerdict& verdict) = 0;
  virtual void fail(Fault fault, const std::string& message) = 0;

 protected:
  ~RateLimitCall() = default;
};

// Envoy's rate limit service on the wire. It is all that knows gRPC.
class RateLimitServer {
 public:
  using Handler = std::function<void(RateLimitCall&)>;

  // Starts a thread for each handler.
  RateLimitServer(std::vector<Handler> handlers, const std::optional<TlsIdentity>& tls);
  // Waits until the calls that the handlers were given have been answered.
  ~RateLimitServer();

  // Serves a non-blocking connection. Any thread may call.
  void adopt(FileDescriptor connection);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
