#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "history/history_file.hpp"
#include "transport/redis/blocking_client.hpp"

namespace headgate {

// Which hosts may hold use that no other has. While Redis is away, only a host's own disk has what
// it serves. So each host that was present before a failure is awaited, until it says that it has
// shared everything. For one thread at a time; all but the last two throw if Redis fails.
class HostPresence {
 public:
  HostPresence(HistoryFile& file, redis::BlockingClient& redis, const std::string& prefix);

  // Comes before a round of the exchange, which then fetches all that these hosts had shared.
  void read();
  // Comes after that round.
  void finish_round(bool has_shared_all);
  // Comes after the last round.
  void leave();
  // Since when a host that may have use in the range has been silent, without having stopped. It
  // may be cut off from Redis alone, and is taken for gone after a day.
  [[nodiscard]] std::optional<Instant> silent_since(const HourRange& range);

  void note_failure(Instant now);
  // The failure since which a host that may have use in the range has not been heard.
  [[nodiscard]] std::optional<Instant> awaited_since(const HourRange& range) const;

 private:
  struct Listing {
    std::map<std::string, std::int64_t> scores;  // of the other hosts, by name
    std::int64_t present_from = 0;               // the least score of one that is running
  };

  Listing list(Micros span);
  redis::Reply run(std::vector<std::string> arguments);
  void save();

  HistoryFile& file_;
  redis::BlockingClient& redis_;
  const std::string key_;
  const std::string own_name_;
  // The scores by name: of the last read(), and of those among them that were running.
  std::map<std::string, std::int64_t> read_;
  std::map<std::string, std::int64_t> present_;
  AwaitedHosts awaited_;
  std::uint64_t rounds_ = 0;  // since the last failure
  bool is_saved_ = true;
  bool has_shared_all_ = false;
};

}  // namespace headgate
