#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/event_loop.hpp"
#include "net/redis_options.hpp"
#include "transport/redis/client.hpp"

namespace headgate::redis {

class TlsSettings;

// Null when the policy asks for no TLS. Throws InputError if its CA certificates cannot be read.
std::shared_ptr<TlsSettings> make_tls_settings(const RedisPolicy& policy);

// One attempt at talking to one server: commands go out, replies come in. No event comes before the
// constructor returns, after `closed`, or after destruction, which may happen within an event.
class Connection {
 public:
  struct Events {
    std::function<void()> opened;
    std::function<void(Reply)> replied;
    std::function<void(const std::string& why)> closed;
  };

  // Where a name has several addresses, `attempt` picks the one to try first.
  Connection(EventLoop& loop, const HostPort& server, std::shared_ptr<TlsSettings> tls,
             unsigned attempt, Events events);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Only once opened. All that is sent in one turn of the loop leaves in one write.
  void send(std::span<const std::string> words);
  [[nodiscard]] std::size_t unsent_bytes() const;

 private:
  class Stream;
  std::shared_ptr<Stream> stream_;
};

}  // namespace headgate::redis
