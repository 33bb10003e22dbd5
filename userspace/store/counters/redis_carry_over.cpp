#include "store/counters/redis_carry_over.hpp"

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "store/counters/stored_subject.hpp"

namespace headgate {
namespace {

void take_former_use(RedisShared& shared, const Charge& charge, std::string_view value) {
  const Limit& limit = *charge.limit;
  const StoredSubject records = parse_stored_subject(value);
  const Counter* former = former_use_in(records, limit.counter_id);
  if (former != nullptr && former->tally.expires_at > shared.local.now())
    shared.known.add_carried(charge.subject, limit,
                             {*former, CarriedUse::Origin::kRedis, former->tally.at});
  shared.known.note_former_use_read(charge.subject, limit);
}

}  // namespace

void carry_over_from_table(RedisShared& shared, const Limit& limit, std::string_view subject,
                           std::string_view former_subject) {
  if (!shared.local.has_retired_secrets()) return;
  shared.local.carry_over(limit, subject, former_subject, [&](const CarriedUse& use) {
    shared.known.add_carried(subject, limit, use);
  });
}

bool must_read_former_use(const RedisShared& shared, const Charge& charge) {
  return !charge.former_subject.empty() && is_quota(*charge.limit) &&
         !shared.known.is_former_use_read(charge.subject, *charge.limit);
}

void read_former_use(RedisShared& shared, redis::Client& client, const Transaction& transaction,
                     Deadline deadline, std::function<void()> done) {
  struct Progress {
    std::function<void()> done;
    std::size_t unanswered = 0;
  };
  const auto progress = std::make_shared<Progress>(Progress{std::move(done)});
  const auto left = std::chrono::floor<Micros>(deadline - std::chrono::steady_clock::now());
  for (const Charge& charge : transaction.charges) {
    if (shared.health.suspended() || !must_read_former_use(shared, charge)) continue;
    ++progress->unanswered;
    const std::string key = shared.keys.subject(charge.former_subject);
    client.command(key, {"GET", key}, left,
                   [&shared, &charge, progress](const redis::Reply& reply) {
                     if (!reply.failed()) take_former_use(shared, charge, reply.text);
                     if (--progress->unanswered == 0) progress->done();
                   });
  }
  if (progress->unanswered == 0) progress->done();
}

}  // namespace headgate
