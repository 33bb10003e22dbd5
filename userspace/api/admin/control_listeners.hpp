#pragma once

#include <list>

#include "api/admin/control.hpp"
#include "base/loop_thread.hpp"

namespace headgate {

// The two ways to the control routes: the control socket, and admin.listen. Each has a thread, so
// that nothing from the network can keep a local operator out.
class ControlListeners {
 public:
  // Binds, and starts no thread.
  ControlListeners(Control& control, FileDescriptor control_socket, const AdminPolicy& admin);
  ~ControlListeners() { stop(); }

  void start();
  void stop();
  // Takes up a renewed certificate. The tokens follow the policy in force.
  void reload(const AdminPolicy& admin);

 private:
  LoopThread local_thread_{"control"};
  LoopThread remote_thread_{"admin"};
  std::list<HttpServer> plain_servers_;
  std::list<HttpServer> tls_servers_;
};

}  // namespace headgate
