#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "transport/redis/client.hpp"

struct redisReader;

namespace headgate::redis {

// Cuts a server's bytes into replies, with hiredis.
class ReplyReader {
 public:
  ReplyReader();

  void feed(std::string_view bytes);
  // Nothing until a whole one has come, or after an error.
  std::optional<Reply> next();
  // Empty unless the bytes are not Redis's.
  [[nodiscard]] std::string error() const;

 private:
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
};

}  // namespace headgate::redis
