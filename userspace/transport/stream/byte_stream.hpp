#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/event_loop.hpp"
#include "net/redis_options.hpp"

namespace headgate {

class TlsSettings;

// Null when the policy asks for no TLS. Throws InputError if its certificates cannot be read.
std::shared_ptr<TlsSettings> make_tls_settings(const RedisPolicy& policy);

// One attempt at talking to a store's server, over TCP, TLS or a Unix socket. No event comes before
// the constructor returns, after `closed`, or after destruction, which may happen within an event.
class ByteStream {
 public:
  struct Events {
    std::function<void()> opened;
    // Returns what is wrong with the bytes, which closes the stream; or nothing.
    std::function<std::string(std::string_view bytes)> received;
    std::function<void(const std::string& why)> closed;
  };

  // Where a name has several addresses, `attempt` picks the one to try first.
  ByteStream(EventLoop& loop, const HostPort& server, std::shared_ptr<TlsSettings> tls,
             unsigned attempt, Events events);
  ~ByteStream();
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Only once opened. All that is sent in one turn of the loop leaves in one write.
  void send(std::string_view bytes);
  [[nodiscard]] std::size_t unsent_bytes() const;

 private:
  class Stream;
  std::shared_ptr<Stream> stream_;
};

}  // namespace headgate
