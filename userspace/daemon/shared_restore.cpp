#include "daemon/shared_restore.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <string_view>
#include <utility>

#include "base/number.hpp"

namespace headgate {
namespace {

constexpr Micros kSharedRestoreTimeout = std::chrono::seconds(3);
constexpr std::size_t kRestorePartBytes = std::size_t{512} << 10;
constexpr const char* kRestoreLeaseSeconds = "3";
constexpr const char* kOpenRestoreSeconds = "86400";
// For as long as a host that was off may return with its records.
constexpr const char* kClosedRestoreSeconds = "7776000";
constexpr std::string_view kCommittedSuffix = " committed";

}  // namespace

SharedRestore::SharedRestore(redis::BlockingClient& redis, const std::string& prefix)
    : redis_(redis), latest_key_(prefix + ":1:{registry}:restore") {}

redis::Reply SharedRestore::require(std::vector<std::string> words) {
  redis::Reply reply = redis_.command(latest_key_, std::move(words), kSharedRestoreTimeout);
  if (reply.failed()) throw std::runtime_error("Redis is away: " + reply.failure());
  return reply;
}

void SharedRestore::attempt(std::vector<std::string> words) {
  redis_.command(latest_key_, std::move(words), std::chrono::seconds(1));
}

std::string SharedRestore::key_of(std::uint64_t id, const char* suffix) const {
  return fmt::format("{}:{}:{}", latest_key_, id, suffix);
}

void SharedRestore::write(const StagedRestore& staged) {
  const std::string key = key_of(staged.id, "parts");
  require({"RPUSH", key, staged.pack_head()});
  require({"EXPIRE", key, kOpenRestoreSeconds});
  for (std::size_t at = 0; at < staged.quotas.size(); at += kRestorePartBytes)
    require({"RPUSH", key, staged.quotas.substr(at, kRestorePartBytes)});
  require({"SET", latest_key_, std::to_string(staged.id), "EX", kOpenRestoreSeconds});
}

void SharedRestore::mark_committed(std::uint64_t id) {
  require(
      {"SET", latest_key_, fmt::format("{}{}", id, kCommittedSuffix), "EX", kOpenRestoreSeconds});
}

std::optional<StagedRestore> SharedRestore::read() {
  const std::string latest = require({"GET", latest_key_}).text;
  const auto id = parse_number<std::uint64_t>(std::string_view(latest).substr(0, latest.find(' ')));
  if (!id) return std::nullopt;
  std::string bytes;
  for (std::size_t part = 0;; ++part) {
    const std::string index = std::to_string(part);
    const redis::Reply reply = require({"LRANGE", key_of(*id, "parts"), index, index});
    if (reply.elements.empty()) break;
    bytes += reply.elements.front().text;
  }
  std::optional<StagedRestore> staged = StagedRestore::unpack(bytes);
  // Redis may have evicted its parts, and a host may have crashed while closing it.
  if (!staged || is_closed(*id)) {
    require({"DEL", latest_key_});
    return std::nullopt;
  }
  staged->committed = latest.ends_with(kCommittedSuffix);
  return staged;
}

void SharedRestore::close(std::uint64_t id) {
  require({"SET", key_of(id, "closed"), "", "EX", kClosedRestoreSeconds});
  if (require({"GET", latest_key_}).text.starts_with(std::to_string(id)))
    require({"DEL", latest_key_});
  require({"UNLINK", key_of(id, "parts")});
}

bool SharedRestore::is_closed(std::uint64_t id) {
  return require({"PTTL", key_of(id, "closed")}).integer > 0;
}

bool SharedRestore::is_abandoned() {
  return !require({"GET", latest_key_}).text.empty() && require({"PTTL", lease_key_}).integer <= 0;
}

void SharedRestore::take_lease() {
  has_lease_ = true;
  renew_lease();
}

void SharedRestore::renew_lease() {
  if (has_lease_) attempt({"SET", lease_key_, "", "EX", kRestoreLeaseSeconds});
}

void SharedRestore::release_lease() {
  if (has_lease_.exchange(false)) attempt({"DEL", lease_key_});
}

}  // namespace headgate
