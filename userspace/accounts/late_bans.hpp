#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "accounts/record_batch.hpp"

namespace headgate {

// An operator's ban that spreads late may meet one that the fleet got meanwhile for the same
// target. Neither was given knowing of the other, so the longer holds, not the later.
class LateBans {
 public:
  // This host's records that the fleet has yet to hear of.
  explicit LateBans(const RecordBatch& unsent);

  // The fleet's records. Those up to `seen_at` were known here.
  void meet(std::span<const Record> fleet, Instant seen_at);
  // The bans that would give way to a shorter one, as new records.
  [[nodiscard]] RecordBatch to_put_again(Instant now) const;

 private:
  struct Versioned {
    std::int64_t version = 0;  // 0: there is none
    bool removed = false;
    Ban ban;
  };
  struct Meeting {
    Versioned own;
    Versioned theirs;
  };
  std::map<std::string, Meeting, std::less<>> by_target_;
};

}  // namespace headgate
