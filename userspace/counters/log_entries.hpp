#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "counters/fallback/backlog.hpp"
#include "counters/fallback/known_quotas.hpp"
#include "counters/memory/counter_keys.hpp"
#include "counters/memory/settled_tickets.hpp"

// The entries of the state database's counter log, and of a backup. See docs/internals/formats.md.
// Each pack function writes the entry's first byte; each unpack function expects it to have been
// read, and throws MalformedBytes.
namespace headgate {

// Another layout takes another letter.
enum class LogEntryKind : char {
  kFirstReleaseHeader = 'h',
  kHeader = 'H',
  kCounter = 'c',
  kHashedTicket = 't',
  kTicketRange = 'b',
  kKnownQuotas = 'q',
  kPendingCharges = 'd',
  kWrite = 's',
  kFleetLeft = 'z',
  kUnsharedMove = 'm',
  // Only in a backup.
  kSecret = 'k',
  kNamedCounter = 'n',
  kCounterNames = 'N',
};

struct HashedCounter {
  CounterKey key;
  Rank rank = 0;
  Counter counter;
};
void pack_counter_entry(std::string& block, const CounterKey& key, const Counter& counter,
                        Rank rank);
HashedCounter unpack_counter_entry(std::string_view& block);

// These two have no first byte.
void pack_retired_secret(std::string& block, const RetiredSecret& retired);
RetiredSecret unpack_retired_secret(std::string_view& block);

void pack_ticket_range(std::string& block, const SettledTickets::RangeKey& key,
                       const SettledTickets::Range& range);
SettledTickets::Range unpack_ticket_range(std::string_view& block, SettledTickets::RangeKey& key);

void pack_known_quotas(std::string& block, std::string_view subject,
                       std::span<const KnownQuota> quotas);
void pack_pending_charges(std::string& block, std::string_view subject,
                          const PendingCharges& pending);
void pack_queued_write(std::string& block, std::uint64_t number, const IdempotentWrite* write);
// These follow the subject or the number.
KnownQuotas::Quotas unpack_known_quotas(std::string_view& block, LimitCopies& limits);
PendingCharges unpack_pending_charges(std::string_view& block, LimitCopies& limits);
std::optional<IdempotentWrite> unpack_queued_write(std::string_view& block, LimitCopies& limits);

}  // namespace headgate
