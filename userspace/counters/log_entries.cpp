#include "counters/log_entries.hpp"

#include <vector>

#include "counters/packing.hpp"

namespace headgate {
namespace {

template <typename Items, typename PackItem>
void pack_list(std::string& block, const Items& items, const PackItem& pack_item) {
  pack(block, static_cast<std::uint32_t>(items.size()));
  for (const auto& item : items) pack_item(item);
}

template <typename Items, typename UnpackItem>
Items unpack_list(std::string_view& block, const UnpackItem& unpack_item) {
  Items items;
  for (auto left = unpack<std::uint32_t>(block); left > 0; --left) items.push_back(unpack_item());
  return items;
}

bool unpack_flag(std::string_view& block) { return unpack<std::uint8_t>(block) != 0; }

void pack_write(std::string& block, const IdempotentWrite& write) {
  pack_string(block, write.id);
  pack(block, write.ticket.has_value());
  if (write.ticket) pack(block, *write.ticket);
  pack_instant(block, write.charged_at);
  pack_instant(block, write.expires_at);
  pack_list(block, write.adjustments, [&block](const Adjustment& item) {
    pack_limit(block, *item.limit);
    pack_string(block, item.subject);
    pack_number(block, item.receipt);
    pack(block, item.change);
  });
}

IdempotentWrite unpack_write(std::string_view& block, LimitCopies& limits) {
  IdempotentWrite write{.id = std::string(unpack_string(block))};
  if (unpack_flag(block))
    write.ticket = TicketNumber{unpack<std::uint64_t>(block), unpack<std::uint64_t>(block)};
  write.charged_at = unpack_instant(block);
  write.expires_at = unpack_instant(block);
  write.adjustments = unpack_list<std::vector<Adjustment>>(block, [&] {
    return Adjustment{limits.keep(unpack_limit(block)), std::string(unpack_string(block)),
                      unpack_number(block), unpack<std::int64_t>(block)};
  });
  return write;
}

}  // namespace

void pack_counter_entry(std::string& block, const CounterKey& key, const Counter& counter,
                        Rank rank) {
  pack(block, LogEntryKind::kCounter);
  pack(block, key.low);
  pack(block, key.high);
  pack(block, rank);
  pack_counter(block, counter);
}

HashedCounter unpack_counter_entry(std::string_view& block) {
  return {{unpack<std::uint64_t>(block), unpack<std::uint64_t>(block)},
          unpack<Rank>(block),
          unpack_counter(block)};
}

void pack_retired_secret(std::string& block, const RetiredSecret& retired) {
  pack(block, retired.secret);
  pack_instant(block, retired.until);
  pack_instant(block, retired.restored_at);
  pack(block, retired.of_first_release);
}

RetiredSecret unpack_retired_secret(std::string_view& block) {
  return {unpack<HashSecret>(block), unpack_instant(block), unpack_instant(block),
          unpack_flag(block)};
}

void pack_ticket_range(std::string& block, const SettledTickets::RangeKey& key,
                       const SettledTickets::Range& range) {
  pack(block, LogEntryKind::kTicketRange);
  pack(block, key.issuer);
  pack(block, key.index);
  pack_instant(block, range.last_charged_at);
  pack_instant(block, range.expires_at);
  pack_string(block, range.bits);
}

SettledTickets::Range unpack_ticket_range(std::string_view& block, SettledTickets::RangeKey& key) {
  key = {unpack<std::uint64_t>(block), unpack<std::uint64_t>(block)};
  SettledTickets::Range range{unpack_instant(block), unpack_instant(block),
                              std::string(unpack_string(block))};
  if (!range.bits.empty() && range.bits.size() != SettledTickets::kTicketsPerRange / 8)
    throw MalformedBytes();
  return range;
}

void pack_known_quotas(std::string& block, std::string_view subject,
                       std::span<const KnownQuota> quotas) {
  pack(block, LogEntryKind::kKnownQuotas);
  pack_string(block, subject);
  pack_list(block, quotas, [&block](const KnownQuota& quota) {
    pack_limit(block, *quota.limit);
    pack_counter(block, quota.counter);
    pack_list(block, quota.carried, [&block](const CarriedUse& use) {
      pack_counter(block, use.counter);
      pack(block, use.origin);
      pack_instant(block, use.as_of);
    });
    pack_instant(block, quota.reset_at);
    pack_instant(block, quota.reset_forgotten_at);
  });
}

KnownQuotas::Quotas unpack_known_quotas(std::string_view& block, LimitCopies& limits) {
  const auto unpack_use = [&block] {
    return CarriedUse{unpack_counter(block), unpack<CarriedUse::Origin>(block),
                      unpack_instant(block)};
  };
  return unpack_list<KnownQuotas::Quotas>(block, [&] {
    return KnownQuota{.limit = limits.keep(unpack_limit(block)),
                      .counter = unpack_counter(block),
                      .carried = unpack_list<std::vector<CarriedUse>>(block, unpack_use),
                      .reset_at = unpack_instant(block),
                      .reset_forgotten_at = unpack_instant(block)};
  });
}

void pack_pending_charges(std::string& block, std::string_view subject,
                          const PendingCharges& pending) {
  pack(block, LogEntryKind::kPendingCharges);
  pack_string(block, subject);
  pack_list(block, pending.charges, [&block](const PendingCharge& charge) {
    pack_limit(block, *charge.limit);
    pack_number(block, charge.amount);
    pack_instant(block, charge.since);
    pack(block, charge.write_id);
  });
  pack_list(block, pending.unconfirmed,
            [&block](const IdempotentWrite& write) { pack_write(block, write); });
}

PendingCharges unpack_pending_charges(std::string_view& block, LimitCopies& limits) {
  const auto unpack_charge = [&] {
    return PendingCharge{limits.keep(unpack_limit(block)), unpack_number(block),
                         unpack_instant(block), unpack<std::uint64_t>(block)};
  };
  return {unpack_list<std::vector<PendingCharge>>(block, unpack_charge),
          unpack_list<std::vector<IdempotentWrite>>(block,
                                                    [&] { return unpack_write(block, limits); })};
}

void pack_queued_write(std::string& block, std::uint64_t number, const IdempotentWrite* write) {
  pack(block, LogEntryKind::kWrite);
  pack(block, number);
  pack(block, write != nullptr);
  if (write != nullptr) pack_write(block, *write);
}

std::optional<IdempotentWrite> unpack_queued_write(std::string_view& block, LimitCopies& limits) {
  if (!unpack_flag(block)) return std::nullopt;
  return unpack_write(block, limits);
}

}  // namespace headgate
