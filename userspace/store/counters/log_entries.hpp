#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "store/counters/backlog.hpp"
#include "store/counters/counter_keys.hpp"
#include "store/counters/known_quotas.hpp"
#include "store/counters/ticket_ledger.hpp"

// The entries of the state database's counter log, and of a backup. See docs/internals/formats.md.
// Each pack function writes the entry's first byte; each unpack function expects it to have been
// read, and throws MalformedBytes.
namespace headgate {

// Another layout takes another letter.
enum class LogEntry : char {
  kFirstReleaseHeader = 'h',
  kHeader = 'H',
  kCounter = 'c',
  kHashedTicket = 't',
  kTicketRange = 'b',
  kKnownQuotas = 'q',
  kDebtor = 'd',
  kDelivery = 's',
  kFleetLeft = 'z',
  // Only in a backup.
  kSecret = 'k',
  kNamedCounter = 'n',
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

void pack_ticket_range(std::string& block, const TicketLedger::RangeKey& key,
                       const TicketLedger::Range& range);
TicketLedger::Range unpack_ticket_range(std::string_view& block, TicketLedger::RangeKey& key);

void pack_known_quotas(std::string& block, std::string_view subject,
                       std::span<const KnownQuota> quotas);
void pack_debtor(std::string& block, std::string_view subject, const Arrears& arrears);
void pack_queued_delivery(std::string& block, std::uint64_t number, const Delivery* delivery);
// These follow the subject or the number.
KnownQuotas::Quotas unpack_known_quotas(std::string_view& block, LimitCopies& limits);
Arrears unpack_arrears(std::string_view& block, LimitCopies& limits);
std::optional<Delivery> unpack_queued_delivery(std::string_view& block, LimitCopies& limits);

}  // namespace headgate
