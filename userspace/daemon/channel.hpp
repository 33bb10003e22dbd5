#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "base/file_descriptor.hpp"
#include "base/json.hpp"

namespace headgate {

// One end of a blocking stream of JSON values between the server and its loader.
class Channel {
 public:
  static std::pair<Channel, Channel> make_pair();

  void send(const json::value& message);
  // Nothing when the other end has gone.
  std::optional<json::value> receive();

  // From now on, `look` is called a few times a second while a call blocks. It throws to give up.
  void while_blocked(std::function<void()> look);

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  explicit Channel(int fd) : socket_(fd) {}

  void send_all(const void* data, std::size_t size_bytes);
  bool receive_all(void* data, std::size_t size_bytes);
  // After a call that has failed.
  bool should_try_again();

  FileDescriptor socket_;
  std::function<void()> look_;
};

}  // namespace headgate
