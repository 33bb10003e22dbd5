#include "counters/memory/settled_tickets.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace headgate {
namespace {

// A node of the map, and the allocator's overhead.
std::size_t bytes_of_range(const SettledTickets::Range& range) { return 160 + range.bits.size(); }

SettledTickets::RangeKey range_key_of(const TicketNumber& ticket) {
  return {ticket.issuer, ticket.serial / SettledTickets::kTicketsPerRange};
}

std::size_t byte_of_ticket(const TicketNumber& ticket) {
  return ticket.serial % SettledTickets::kTicketsPerRange / 8;
}

bool has_bit(const SettledTickets::Range& range, const TicketNumber& ticket) {
  return range.bits.empty() || (range.bits[byte_of_ticket(ticket)] >> ticket.serial % 8 & 1) != 0;
}

}  // namespace

bool SettledTickets::claim(const Settlement& settlement) {
  const std::lock_guard lock(mutex_);
  if (settlement.charged_at <= forgotten_through_ && forgotten_through_ != Instant()) return false;
  if (is_settled_by_hash(settlement.ticket)) return false;
  const auto [entry, added] = ranges_.try_emplace(range_key_of(settlement.ticket));
  Range& range = entry->second.range;
  if (added) {
    range.bits.resize(kTicketsPerRange / 8);
    bytes_ += bytes_of_range(range);
  }
  if (has_bit(range, settlement.ticket)) return false;
  char& byte = range.bits[byte_of_ticket(settlement.ticket)];
  byte = static_cast<char>(byte | 1 << settlement.ticket.serial % 8);
  if (byte == '\xff' && range.bits.back() == '\xff' &&
      range.bits.find_first_not_of('\xff') == std::string::npos) {
    bytes_ -= range.bits.size();
    std::string().swap(range.bits);
  }
  range.last_charged_at = std::max(range.last_charged_at, settlement.charged_at);
  range.expires_at = std::max(range.expires_at, settlement.ticket_expires_at);
  entry->second.saved = all_saved_ = false;
  trim();
  return true;
}

bool SettledTickets::is_settled(const TicketNumber& ticket) const {
  const std::lock_guard lock(mutex_);
  const auto entry = ranges_.find(range_key_of(ticket));
  return (entry != ranges_.end() && has_bit(entry->second.range, ticket)) ||
         is_settled_by_hash(ticket);
}

void SettledTickets::restore(const RangeKey& key, Range range) {
  const std::lock_guard lock(mutex_);
  if (const auto known = ranges_.find(key); known != ranges_.end()) erase(known);
  bytes_ += bytes_of_range(range);
  ranges_[key] = {std::move(range), true};
  trim();
}

void SettledTickets::restore_hashed(std::uint64_t hash, Instant expires_at) {
  const std::lock_guard lock(mutex_);
  hashed_[hash] = expires_at;
  hashed_until_ = std::max(hashed_until_, expires_at);
}

SettledTickets::HashedTickets SettledTickets::hashed() const {
  const std::lock_guard lock(mutex_);
  return hashed_;
}

void SettledTickets::set_hash_secrets(std::vector<RetiredSecret> secrets) {
  const std::lock_guard lock(mutex_);
  hash_secrets_ = std::move(secrets);
}

bool SettledTickets::is_settled_by_hash(const TicketNumber& ticket) const {
  return !hashed_.empty() && std::ranges::any_of(hash_secrets_, [&](const RetiredSecret& retired) {
    return hashed_.contains(hash_text(retired.secret, ticket.id()).low);
  });
}

std::size_t SettledTickets::bytes() const {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

Instant SettledTickets::forgotten_through() const {
  const std::lock_guard lock(mutex_);
  return forgotten_through_;
}

void SettledTickets::forget_through(Instant charged_at) {
  const std::lock_guard lock(mutex_);
  forgotten_through_ = std::max(forgotten_through_, charged_at);
}

// An issuer's ranges are in order of age, so only its first can be due.
void SettledTickets::sweep(Instant now) {
  const std::lock_guard lock(mutex_);
  for (auto entry = ranges_.begin(); entry != ranges_.end();)
    entry = entry->second.range.expires_at < now ? erase(entry) : first_of_next_issuer(entry);
  if (!hashed_.empty() && hashed_until_ < now) hashed_ = HashedTickets();
}

void SettledTickets::take_changes(const Visitor& visit) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(all_saved_, true)) return;
  for (auto& [key, entry] : ranges_) {
    if (!std::exchange(entry.saved, true)) visit(key, entry.range);
  }
}

void SettledTickets::visit_all(const Visitor& visit) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, entry] : ranges_) visit(key, entry.range);
}

SettledTickets::Ranges::iterator SettledTickets::first_of_next_issuer(Ranges::iterator entry) {
  return ranges_.upper_bound({entry->first.issuer, std::numeric_limits<std::uint64_t>::max()});
}

SettledTickets::Ranges::iterator SettledTickets::erase(Ranges::iterator entry) {
  bytes_ -= bytes_of_range(entry->second.range);
  return ranges_.erase(entry);
}

void SettledTickets::trim() {
  while (bytes_ > max_bytes_) {
    auto oldest = ranges_.begin();
    for (auto entry = oldest; entry != ranges_.end(); entry = first_of_next_issuer(entry)) {
      if (entry->second.range.last_charged_at < oldest->second.range.last_charged_at)
        oldest = entry;
    }
    forgotten_through_ = std::max(forgotten_through_, oldest->second.range.last_charged_at);
    erase(oldest);
  }
}

}  // namespace headgate
