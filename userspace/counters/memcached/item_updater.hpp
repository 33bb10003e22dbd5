#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "counters/memcached/shared_state.hpp"
#include "counters/memcached/transaction.hpp"
#include "transport/memcached/client.hpp"

namespace headgate::memcached {

// One thread's connections, and its loops of read, change, and compare-and-swap. Each attempt takes
// along all that has come to wait for the item meanwhile.
class ItemUpdater {
 public:
  // It serves the operations of all that share `waiting`, whose loops must keep running.
  ItemUpdater(EventLoop& loop, SharedState& shared, WaitingOperations& waiting);
  ~ItemUpdater();
  ItemUpdater(const ItemUpdater&) = delete;
  ItemUpdater& operator=(const ItemUpdater&) = delete;

  // Those of one subject run in order.
  void submit(std::string_view subject, Operation operation);

  // Sends nothing while the store is suspended, and notes a failure in its health.
  void send(std::size_t server, Commands commands, Deadline deadline, Client::Answered done);
  [[nodiscard]] const std::deque<Client>& clients() const { return clients_; }

 private:
  // An item that this thread serves.
  struct Served {
    std::string subject;
    std::string key;
    std::size_t server = 0;
    std::vector<Operation> batch;
    Deadline deadline;
    std::optional<Transaction> transaction;
    unsigned conflicts = 0;
    std::optional<Deadline> yields_until;  // to the holder of the item's lease
  };
  using Job = std::list<Served>::iterator;

  void read(Job job, bool takes_lease = false);
  void change(Job job, std::span<const Reply> replies);
  void write(Job job, const Reply& item);
  void add_to_index(const Served& job);
  void finish(Job job, RemoteOutcome outcome);
  void answer(Operation& operation, RemoteOutcome outcome);
  void later(Micros delay, std::function<void()> task);

  EventLoop& loop_;
  SharedState& shared_;
  WaitingOperations& waiting_;
  std::deque<Client> clients_;
  std::list<Served> jobs_;
  // Timers and operations hold it weakly, since loops may outlive this object.
  std::shared_ptr<EventLoop*> self_ = std::make_shared<EventLoop*>(&loop_);
};

}  // namespace headgate::memcached
