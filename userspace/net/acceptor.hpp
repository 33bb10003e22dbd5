#pragma once

#include <functional>
#include <memory>

#include "base/event_loop.hpp"
#include "base/file_descriptor.hpp"

namespace headgate {

// Hands over each connection made to a listener, non-blocking, on the loop's thread. While the
// process is out of descriptors, new connections wait in the kernel's queue. Destroy it after the
// loop has stopped for good.
class Acceptor {
 public:
  Acceptor(EventLoop& loop, FileDescriptor listener, std::function<void(FileDescriptor)> accepted);
  ~Acceptor();

  // Hands over the connections that wait, and refuses further ones. Call it on the loop's thread.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
