#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "base/event_loop.hpp"
#include "counters/redis/redis_state.hpp"
#include "counters/redis/script_call.hpp"
#include "transport/redis/client.hpp"

namespace headgate {

// Puts the operations that are waiting on one thread into as few calls as possible. An idle
// connection gets them once a turn of the loop brings no more, so only load makes them wait.
class Batcher {
 public:
  Batcher(EventLoop& loop, RedisState& shared);

  // Operations of one slot run in the order given. `done` is called by the deadline, and never
  // before this returns.
  void submit(std::uint16_t slot, RedisOperation operation, Deadline deadline);

  [[nodiscard]] redis::Client& client() { return client_; }
  [[nodiscard]] const redis::Client& client() const { return client_; }

 private:
  struct Batch {
    ScriptCall call;
    Deadline deadline = Deadline::max();
  };

  void flush_after_turn();
  void end_turn(std::uint64_t submitted_before);
  void flush_soon();
  void flush();
  void send(const std::shared_ptr<Batch>& batch);
  void end_call();
  std::shared_ptr<Batch> new_batch();
  void recycle(const std::shared_ptr<Batch>& batch);
  void receive(Batch& batch, const redis::Reply& reply);

  EventLoop& loop_;
  RedisState& shared_;
  redis::Client client_;
  std::map<std::uint16_t, std::shared_ptr<Batch>> waiting_;  // by slot
  std::vector<std::shared_ptr<Batch>> spare_;                // empty, with their memory
  std::size_t in_flight_ = 0;
  std::uint64_t submitted_ = 0;
  std::uint64_t flushes_ = 0;
  bool flush_posted_ = false;
  bool flush_timed_ = false;
  // Callbacks hold it weakly, since the loop may outlive this object.
  std::shared_ptr<Batcher*> self_ = std::make_shared<Batcher*>(this);
};

}  // namespace headgate
