#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "transport/redis/client.hpp"
#include "transport/redis/reply_reader.hpp"
#include "transport/stream/byte_stream.hpp"

namespace headgate::redis {

// A ByteStream that speaks Redis's protocol: commands go out, replies come in.
class Connection {
 public:
  struct Events {
    std::function<void()> opened;
    std::function<void(Reply)> replied;
    std::function<void(const std::string& why)> closed;
  };

  Connection(EventLoop& loop, const HostPort& server, std::shared_ptr<TlsSettings> tls,
             unsigned attempt, Events events);

  void send(std::span<const std::string> words);
  [[nodiscard]] std::size_t unsent_bytes() const { return stream_.unsent_bytes(); }

 private:
  // Shared, so that the loop over the replies can tell that an event has destroyed this object.
  std::shared_ptr<ReplyReader> reader_ = std::make_shared<ReplyReader>();
  ByteStream stream_;
  std::vector<const char*> word_data_;
  std::vector<std::size_t> word_sizes_;
};

}  // namespace headgate::redis
