#include "counters/memcached/memcached_scan.hpp"

#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "counters/memcached/item.hpp"
#include "transport/memcached/client.hpp"
#include "transport/memcached/key_dump.hpp"

namespace headgate::memcached {
namespace {

// Another host's dump of ten million keys takes about ten seconds.
constexpr Micros kLongestWaitForDump = std::chrono::seconds(30);
constexpr Micros kDumpRetryInterval = std::chrono::milliseconds(50);

StoredSubject quota_records_of(const Item& item) {
  StoredSubject records;
  for (const Record& record : item.records) {
    records.push_back({record.id, record.is_quota ? record.counter : Counter()});
    records.push_back({history_id(record.id), record.history});
  }
  return records;
}

class ServerScan {
 public:
  ServerScan(const Keys& keys, const HostPort& server, const SubjectScan& scan)
      : keys_(keys), server_(server), scan_(scan), client_(loop_, server, [](Instant) {}) {}

  bool run() {
    const Deadline gives_up_at = deadline_in(kLongestWaitForDump);
    for (; std::chrono::steady_clock::now() < gives_up_at;
         std::this_thread::sleep_for(kDumpRetryInterval)) {
      KeyDump dump(server_, scan_.timeout);
      while (dump.state() == KeyDump::State::kRunning) {
        if (!scan_.goes_on()) return false;
        read_items(dump.next_keys());
      }
      if (dump.state() == KeyDump::State::kEnded) return true;
    }
    throw std::runtime_error(client_.described("its crawler stays too busy to list the keys"));
  }

 private:
  void read_items(const std::vector<std::string>& keys) {
    Commands commands;
    std::vector<std::string_view> subjects;
    for (const std::string& key : keys) {
      const auto subject = keys_.subject_of_key(key);
      if (!subject) continue;
      commands.peek(key);
      subjects.push_back(*subject);
    }
    if (subjects.empty()) return;
    Response response;
    client_.send(std::move(commands), deadline_in(scan_.timeout), [&](Response answer) {
      response = std::move(answer);
      loop_.stop();
    });
    loop_.run();
    if (response.replies.empty()) throw std::runtime_error(response.failure);
    for (std::size_t index = 0; index < subjects.size(); ++index) {
      const Item item = parse_item(response.replies[index].text);
      scan_.visit(item.subject.empty() ? subjects[index] : item.subject, quota_records_of(item));
    }
  }

  const Keys& keys_;
  const HostPort& server_;
  const SubjectScan& scan_;
  EventLoop loop_;
  Client client_;
};

}  // namespace

bool scan_subjects(SharedState& shared, const SubjectScan& scan) {
  const std::vector<HostPort>& servers = shared.fallback.policy.memcached;
  for (std::size_t server = 0; server < servers.size(); ++server) {
    // An item may be left over from another list of servers.
    SubjectScan of_server = scan;
    of_server.visit = [&](std::string_view subject, const StoredSubject& records) {
      if (shared.servers.server_of(shared.keys.subject(subject)) == server)
        scan.visit(subject, records);
    };
    if (!ServerScan(shared.keys, servers[server], of_server).run()) return false;
  }
  return true;
}

}  // namespace headgate::memcached
