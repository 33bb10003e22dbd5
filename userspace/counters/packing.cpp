#include "counters/packing.hpp"

namespace headgate {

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
  pack(bytes, limit.period.calendar_month);
}

Limit unpack_limit(std::string_view& bytes) {
  Limit limit{.counter_id = unpack<std::uint64_t>(bytes),
              .algorithm = unpack<Algorithm>(bytes),
              .count = unpack_number(bytes),
              .burst = unpack_number(bytes),
              .period{Micros(unpack_number(bytes)), unpack<std::uint8_t>(bytes) != 0}};
  if (limit.algorithm > Algorithm::kConcurrency || limit.period.length == Micros())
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
