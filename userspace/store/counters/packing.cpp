#include "store/counters/packing.hpp"

namespace headgate {

std::int64_t unpack_figure(std::string_view& bytes) {
  const auto figure = unpack<double>(bytes);
  if (figure >= 0 && figure <= 0x1p53) return static_cast<std::int64_t>(figure);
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
  pack_figure(bytes, limit.count);
  pack_figure(bytes, limit.burst);
  pack_figure(bytes, limit.period.length.count());
  pack(bytes, limit.period.calendar_month);
}

Limit unpack_limit(std::string_view& bytes) {
  Limit limit{.counter_id = unpack<std::uint64_t>(bytes),
              .algorithm = unpack<Algorithm>(bytes),
              .count = unpack_figure(bytes),
              .burst = unpack_figure(bytes),
              .period{Micros(unpack_figure(bytes)), unpack<std::uint8_t>(bytes) != 0}};
  if (limit.algorithm > Algorithm::kConcurrency || limit.period.length == Micros())
    throw MalformedBytes();
  return limit;
}

void pack_counter(std::string& bytes, const Counter& counter) {
  pack_instant(bytes, counter.tally.expires_at);
  pack_instant(bytes, counter.tally.at);
  pack_figure(bytes, counter.tally.used);
  pack_figure(bytes, counter.tally.carried);
  pack_instant(bytes, counter.tally.created_at);
  pack(bytes, static_cast<std::uint16_t>(counter.leases.size()));
  for (const Lease& lease : counter.leases) {
    pack_instant(bytes, lease.ends_at);
    pack_figure(bytes, lease.amount);
  }
}

Counter unpack_counter(std::string_view& bytes) {
  Counter counter;
  counter.tally.expires_at = unpack_instant(bytes);
  counter.tally.at = unpack_instant(bytes);
  counter.tally.used = unpack_figure(bytes);
  counter.tally.carried = unpack_figure(bytes);
  counter.tally.created_at = unpack_instant(bytes);
  counter.leases.resize(unpack<std::uint16_t>(bytes));
  for (Lease& lease : counter.leases) {
    lease.ends_at = unpack_instant(bytes);
    lease.amount = unpack_figure(bytes);
  }
  return counter;
}

}  // namespace headgate
