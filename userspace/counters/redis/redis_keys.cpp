#include "counters/redis/redis_keys.hpp"

#include <fmt/format.h>

#include <iterator>

#include "base/percent_encoding.hpp"
#include "transport/redis/client.hpp"

namespace headgate {
namespace {

// Braces would end the hash tag, and with it the subject. The rest keeps `redis-cli` readable.
void append_escaped(std::string& key, std::string_view text) {
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte > ' ' && byte < 0x7f && letter != '{' && letter != '}' && letter != '%') {
      key += letter;
    } else {
      fmt::format_to(std::back_inserter(key), "%{:02X}", byte);
    }
  }
}

}  // namespace

RedisKeys::RedisKeys(const StorePolicy& policy)
    : prefix_(policy.prefix + ":1:"),
      clustered_(policy.redis->topology == RedisPolicy::Topology::kCluster) {}

std::string RedisKeys::subject(std::string_view subject) const {
  std::string key;
  key.reserve(prefix_.size() + subject.size() + 4);
  key.append(prefix_).append("{s:");
  append_escaped(key, subject);
  key += '}';
  return key;
}

std::optional<std::string> RedisKeys::subject_of_key(std::string_view key) const {
  const std::string start = subject_prefix();
  if (!key.starts_with(start) || !key.ends_with('}')) return std::nullopt;
  return percent_decoded(key.substr(start.size(), key.size() - start.size() - 1));
}

std::string RedisKeys::ticket_bitmap(const TicketNumber& ticket) const {
  return fmt::format("{}b:{:x}-{:x}", prefix_, ticket.issuer, ticket.serial / kTicketsPerBitmap);
}

std::string RedisKeys::marker(MarkerKind kind, std::string_view id,
                              std::string_view beside_subject) const {
  std::string key =
      clustered() && !beside_subject.empty() ? subject(beside_subject) + ':' : prefix_;
  key += static_cast<char>(kind);
  key += ':';
  append_escaped(key, id);
  return key;
}

std::uint16_t RedisKeys::slot_of_subject(std::string_view subject) const {
  return clustered() ? redis::slot_of(this->subject(subject)) : 0;
}

std::uint16_t RedisKeys::slot_of_key(std::string_view key) const {
  return clustered() ? redis::slot_of(key) : 0;
}

}  // namespace headgate
