#include "store/counters/packing.hpp"

namespace headgate {

std::int64_t unpack_figure(std::string_view& bytes) {
  const auto figure = unpack<double>(bytes);
  if (figure >= 0 && figure <= 0x1p53) return static_cast<std::int64_t>(figure);
  throw MalformedBytes();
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
