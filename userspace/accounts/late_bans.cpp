#include "accounts/late_bans.hpp"

#include <algorithm>

namespace headgate {

LateBans::LateBans(const RecordBatch& unsent) {
  visit_packed_records(unsent.bytes(), [&](const Record& record) {
    if (record.kind == RecordKind::kManualBan && !record.removed())
      by_target_[std::string(record.id)].own = {record.version, false, read_ban(record)};
  });
}

void LateBans::meet(std::span<const Record> fleet, Instant seen_at) {
  for (const Record& record : fleet) {
    if (record.kind != RecordKind::kManualBan || Instant(Micros(record.version)) <= seen_at)
      continue;
    const auto found = by_target_.find(record.id);
    if (found != by_target_.end() && record.version > found->second.theirs.version)
      found->second.theirs = {record.version, record.removed(), read_ban(record)};
  }
}

RecordBatch LateBans::to_put_again(Instant now) const {
  RecordBatch batch;
  for (const auto& [target, bans] : by_target_) {
    if (bans.theirs.version == 0 || bans.theirs.removed) continue;
    const auto [earlier, later] =
        std::ranges::minmax(bans.own, bans.theirs, {}, &Versioned::version);
    if (ends_at(earlier.ban) > ends_at(later.ban)) batch.put(earlier.ban, now);
  }
  return batch;
}

}  // namespace headgate
