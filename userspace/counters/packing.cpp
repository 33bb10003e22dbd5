#include "counters/packing.hpp"

#include "base/time_zone.hpp"

namespace headgate {
namespace {

// The bits of a limit's last byte.
constexpr std::uint8_t kIsCalendarMonth = 1;
constexpr std::uint8_t kCalendarFollows = 2;

}  // namespace

std::int64_t unpack_number(std::string_view& bytes) {
  const auto number = unpack<double>(bytes);
  if (number >= 0 && number <= 0x1p53) return static_cast<std::int64_t>(number);
  throw MalformedBytes();
}

void pack_string(std::string& bytes, std::string_view text) {
  pack(bytes, static_cast<std::uint32_t>(text.size()));
  bytes += text;
}

std::string_view unpack_string(std::string_view& bytes) {
  const auto size = unpack<std::uint32_t>(bytes);
  if (bytes.size() < size) throw MalformedBytes();
  const std::string_view text = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return text;
}

void pack_limit(std::string& bytes, const Limit& limit) {
  pack(bytes, limit.counter_id);
  pack(bytes, limit.algorithm);
  pack_number(bytes, limit.count);
  pack_number(bytes, limit.burst);
  pack_number(bytes, limit.period.length.count());
  const Calendar& calendar = limit.period.calendar;
  const bool is_usual = calendar == Calendar();
  pack(bytes, static_cast<std::uint8_t>((limit.period.calendar_month ? kIsCalendarMonth : 0) |
                                        (is_usual ? 0 : kCalendarFollows)));
  if (is_usual) return;
  pack(bytes, calendar.first_day);
  pack_string(bytes, calendar.zone != nullptr ? std::string_view(calendar.zone->name()) : "");
}

Limit unpack_limit(std::string_view& bytes) {
  Limit limit{.counter_id = unpack<std::uint64_t>(bytes),
              .algorithm = unpack<Algorithm>(bytes),
              .count = unpack_number(bytes),
              .burst = unpack_number(bytes),
              .period{Micros(unpack_number(bytes))}};
  const auto flags = unpack<std::uint8_t>(bytes);
  limit.period.calendar_month = (flags & kIsCalendarMonth) != 0;
  Calendar& calendar = limit.period.calendar;
  if ((flags & kCalendarFollows) != 0) {
    calendar.first_day = unpack<std::uint8_t>(bytes);
    calendar.zone = TimeZone::find(unpack_string(bytes));
  }
  if (limit.algorithm > Algorithm::kConcurrency || limit.period.length == Micros() ||
      calendar.first_day == 0)
    throw MalformedBytes();
  return limit;
}

void pack_counter(std::string& bytes, const Counter& counter) {
  pack_instant(bytes, counter.state.expires_at);
  pack_instant(bytes, counter.state.at);
  pack_number(bytes, counter.state.used);
  pack_number(bytes, counter.state.carried);
  pack_instant(bytes, counter.state.created_at);
  pack(bytes, static_cast<std::uint16_t>(counter.leases.size()));
  for (const Lease& lease : counter.leases) {
    pack_instant(bytes, lease.ends_at);
    pack_number(bytes, lease.amount);
  }
}

Counter unpack_counter(std::string_view& bytes) {
  Counter counter;
  counter.state.expires_at = unpack_instant(bytes);
  counter.state.at = unpack_instant(bytes);
  counter.state.used = unpack_number(bytes);
  counter.state.carried = unpack_number(bytes);
  counter.state.created_at = unpack_instant(bytes);
  counter.leases.resize(unpack<std::uint16_t>(bytes));
  for (Lease& lease : counter.leases) {
    lease.ends_at = unpack_instant(bytes);
    lease.amount = unpack_number(bytes);
  }
  return counter;
}

}  // namespace headgate
