// What Redis, its Sentinels and Memcached send.
#include <fmt/format.h>

#include "counters/memcached/item.hpp"
#include "fuzz/targets.hpp"
#include "transport/memcached/protocol.hpp"
#include "transport/redis/reply_reader.hpp"
#include "transport/redis/topology.hpp"

namespace headgate::fuzz {
namespace {

// hiredis allocates what an array's header announces, which is not a fault of ours to find.
bool announces_vast_array(std::string_view bytes) {
  for (std::size_t at = 0; (at = bytes.find('*', at)) != std::string_view::npos;) {
    ++at;
    if (bytes.substr(at).find_first_not_of("0123456789") > 4) return true;
  }
  return false;
}

bool check_redis_replies(std::string_view bytes) {
  if (announces_vast_array(bytes)) return false;
  redis::ReplyReader reader;
  reader.feed(bytes);
  bool names_a_server = false;
  while (const auto reply = reader.next()) {
    for (const auto& ranges : {redis::parse_cluster_slots(*reply, {"asked", 1}),
                               redis::parse_sentinel_primary(*reply)}) {
      for (const redis::SlotRange& range : ranges) {
        require(range.first <= range.last && range.last < redis::kSlots, "slots exist");
        require(!range.owner.host.empty() && range.owner.port != 0, "a server is a host and port");
        names_a_server = true;
      }
    }
  }
  return names_a_server;
}

std::string read_memcached(std::string_view bytes, std::size_t piece_bytes) {
  memcached::ReplyReader reader;
  std::string replies;
  for (std::size_t at = 0; at < bytes.size(); at += piece_bytes) {
    reader.feed(bytes.substr(at, piece_bytes));
    while (const auto reply = reader.next()) {
      const std::string item = pack_item(memcached::parse_item(reply->text));
      require(pack_item(memcached::parse_item(item)) == item, "an item round-trips");
      replies +=
          fmt::format("{} {} {} {} {} {}\n", static_cast<int>(reply->kind), reply->text, reply->cas,
                      reply->won_lease, reply->leased_to_another, reply->stat("time"));
    }
  }
  require(reader.error().size() < 200, "an error quotes only the start of a line");
  return replies;
}

bool check_memcached_replies(std::string_view bytes) {
  const std::string whole = read_memcached(bytes, bytes.size());
  require(read_memcached(bytes, 3) == whole, "replies do not depend on how their bytes arrive");
  return !whole.empty();
}

}  // namespace

Target redis_replies() {
  return {
      "redis_replies",
      check_redis_replies,
      {"*2\r\n$8\r\n10.0.0.1\r\n$4\r\n6379\r\n",
       "*2\r\n*3\r\n:0\r\n:5460\r\n*3\r\n$3\r\n::1\r\n:7000\r\n$2\r\nid\r\n"
       "*4\r\n:5461\r\n:16383\r\n*2\r\n$0\r\n\r\n:7001\r\n*2\r\n$-1\r\n:7002\r\n"},
      {"\r\n", "*-1\r\n", "*0\r\n", "$-1\r\n", ":-1\r\n", ":65536\r\n", "-ERR x\r\n", "+/\r\n"}};
}

Target memcached_replies() {
  const Counter counter{.state{.expires_at = Instant(Micros(9)), .used = 1}, .leases = {{}}};
  const std::string item =
      memcached::pack_item({{{1, counter, counter}}, {{.id = 2, .receipts = {3}}}});
  return {"memcached_replies",
          check_memcached_replies,
          {fmt::format("VA {} c7 W X\r\n{}\r\nEN\r\n", item.size(), item),
           "HD\r\nNS\r\nEX\r\nNF\r\nMN\r\nVA 0 Z\r\n\r\nSERVER_ERROR out of memory\r\n",
           "STAT pid 1\r\nSTAT time 1767225600\r\nEND\r\nCLIENT_ERROR bad\r\n"},
          {"\r\n", "VA ", " c", "ERROR", "18446744073709551615", "-1", "\xff\xff"}};
}

}  // namespace headgate::fuzz
