#include "transport/memcached/key_dump.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "base/percent_encoding.hpp"
#include "base/text.hpp"

namespace headgate::memcached {
namespace {

constexpr std::size_t kMaxDumpLineBytes = 4096;
constexpr std::string_view kKeyField = "key=";

}  // namespace

KeyDump::KeyDump(const HostPort& server, Micros timeout)
    : server_name_(name_of(server)),
      stream_(loop_, server, nullptr, 0,
              {.opened = [this] { stream_.send("lru_crawler metadump hash\r\n"); },
               .received = [this](std::string_view bytes) { return receive(bytes); },
               .closed = [this](const std::string& why) { fail(why); }}),
      timeout_(timeout) {
  loop_.every(timeout / 4, [this] {
    if (std::chrono::steady_clock::now() - waiting_since_ > timeout_) fail("it is silent");
  });
}

std::vector<std::string> KeyDump::next_keys() {
  waiting_since_ = std::chrono::steady_clock::now();
  loop_.run();
  if (!failure_.empty()) {
    throw std::runtime_error(
        fmt::format("Memcached at {} did not list its keys: {}", server_name_, failure_));
  }
  return std::exchange(keys_, {});
}

std::string KeyDump::receive(std::string_view bytes) {
  loop_.stop();
  unread_ += bytes;
  std::string_view rest = unread_;
  while (rest.find('\n') != std::string_view::npos) {
    std::string_view line = take_item(rest, "\n");
    if (line.starts_with(kKeyField)) {
      keys_.push_back(percent_decoded(take_item(line, " ").substr(kKeyField.size())));
    } else if (line == "END") {
      state_ = State::kEnded;
    } else if (line.starts_with("BUSY") || line.starts_with("ERROR locked")) {
      state_ = State::kBusy;
    } else if (line != "OK") {
      fail(fmt::format("it answered {}; run 1.6.9 or later, without -X or no_lru_crawler",
                       quote(line)));
    }
  }
  unread_.erase(0, unread_.size() - rest.size());
  if (unread_.size() > kMaxDumpLineBytes) fail("it sent too long a line");
  return {};
}

void KeyDump::fail(std::string why) {
  if (failure_.empty() && state_ == State::kRunning) failure_ = std::move(why);
  loop_.stop();
}

}  // namespace headgate::memcached
