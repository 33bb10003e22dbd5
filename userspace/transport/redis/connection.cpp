#include "transport/redis/connection.hpp"

#include <hiredis/hiredis.h>

#include <new>
#include <optional>
#include <string_view>
#include <utility>

namespace headgate::redis {

Connection::Connection(EventLoop& loop, const HostPort& server, std::shared_ptr<TlsSettings> tls,
                       unsigned attempt, Events events)
    : stream_(loop, server, std::move(tls), attempt,
              {.opened = std::move(events.opened),
               .received =
                   [&reader = *reader_, alive = std::weak_ptr(reader_),
                    replied = std::move(events.replied)](std::string_view bytes) {
                     reader.feed(bytes);
                     while (std::optional<Reply> reply = reader.next()) {
                       replied(*std::move(reply));
                       if (alive.expired()) return std::string();
                     }
                     return reader.error();
                   },
               .closed = std::move(events.closed)}) {}

void Connection::send(std::span<const std::string> words) {
  word_data_.clear();
  word_sizes_.clear();
  for (const std::string& word : words) {
    word_data_.push_back(word.data());
    word_sizes_.push_back(word.size());
  }
  char* formatted = nullptr;
  const int size = redisFormatCommandArgv(&formatted, static_cast<int>(words.size()),
                                          word_data_.data(), word_sizes_.data());
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<char, decltype(&redisFreeCommand)> owned(formatted, redisFreeCommand);
  stream_.send({formatted, static_cast<std::size_t>(size)});
}

}  // namespace headgate::redis
