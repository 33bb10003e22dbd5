#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transport/stream/byte_stream.hpp"

namespace headgate::memcached {

// Lists every key of one server, by `lru_crawler metadump hash`, which unlike a walk of the LRU
// lists does not miss busy items. That command takes over its connection, so this has its own, and
// reads from it only while the caller waits.
class KeyDump {
 public:
  enum class State : std::uint8_t {
    kRunning,
    kEnded,
    kBusy,  // nothing was listed, since the server's one crawler has other work
  };

  KeyDump(const HostPort& server, Micros timeout);

  // Waits for the next few. Throws std::runtime_error if the server refuses, or is silent for the
  // timeout.
  std::vector<std::string> next_keys();
  [[nodiscard]] State state() const { return state_; }

 private:
  std::string receive(std::string_view bytes);
  void fail(std::string why);

  std::string server_name_;
  EventLoop loop_;
  ByteStream stream_;
  State state_ = State::kRunning;
  std::string unread_;
  std::vector<std::string> keys_;
  std::string failure_;
  Micros timeout_;
  std::chrono::steady_clock::time_point waiting_since_;
};

}  // namespace headgate::memcached
