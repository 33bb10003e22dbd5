#include "counters/redis/moved_quotas.hpp"

#include <spdlog/spdlog.h>

#include <stdexcept>

#include "counters/quota_backup.hpp"

namespace headgate {
namespace {

constexpr auto kMovedQuotasInterval = std::chrono::milliseconds(250);
constexpr auto kMovedQuotasTimeout = std::chrono::seconds(1);

}  // namespace

void MovedQuotasReader::tick() {
  const Deadline now = std::chrono::steady_clock::now();
  if (shared_.fallback.health.suspended()) {
    parts_read_ = 0;  // joining another fleet drops what was read
    return;
  }
  if (waiting_ || now < ask_at_ || !client_.up()) return;
  ask_at_ = now + kMovedQuotasInterval;
  waiting_ = true;
  client_.command(key_, {"LLEN", key_}, kMovedQuotasTimeout, [this](const redis::Reply& reply) {
    waiting_ = false;
    if (reply.failed()) return;
    parts_listed_ = reply.integer;
    if (parts_listed_ < parts_read_) parts_read_ = 0;  // it is a new list
    read_next();
  });
}

void MovedQuotasReader::read_next() {
  if (parts_read_ >= parts_listed_) return;
  waiting_ = true;
  const std::string index = std::to_string(parts_read_);
  const auto replied = [this](const redis::Reply& reply) {
    waiting_ = false;
    if (reply.elements.empty() || shared_.fallback.health.suspended()) return;
    try {
      restore_hashed_quotas(reply.elements.front().text, shared_.fallback.local, std::nullopt);
    } catch (const std::runtime_error& error) {
      spdlog::warn("skipped some quotas that a host brought into the fleet: {}", error.what());
    }
    ++parts_read_;
    read_next();
  };
  client_.command(key_, {"LRANGE", key_, index, index}, kMovedQuotasTimeout, replied);
}

}  // namespace headgate
