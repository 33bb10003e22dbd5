#pragma once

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

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  explicit Channel(int fd) : socket_(fd) {}

  FileDescriptor socket_;
};

}  // namespace headgate
