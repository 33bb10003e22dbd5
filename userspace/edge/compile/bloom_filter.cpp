#include "edge/compile/bloom_filter.hpp"

#include <algorithm>
#include <atomic>

#include "edge/compile/address_halves.hpp"

namespace headgate {
namespace {

// Both ends are included in all of these.

bool mark_if_narrow(hg_bloom_filter& filter, hg_family family, __u64 first_client,
                    __u64 last_client) {
  constexpr __u64 kMostClientsOfARange = 4;
  if (last_client - first_client >= kMostClientsOfARange) return false;
  for (__u64 i = 0; i <= last_client - first_client; ++i) {
    const __u64 hash = hg_client_hash((first_client + i) << (family == HG_IPV4 ? 32 : 0));
    filter.few_clients[hg_bloom_word(hash) / HG_BLOOM_FOLD] |= hg_client_bits(hash);
    filter.many_clients[hg_bloom_word(hash)] |= hg_client_bits(hash);
    ++filter.clients_marked;
  }
  // With four in a word, one address in a hundred is suspected wrongly.
  const bool few = filter.clients_marked <= 4 * std::size(filter.few_clients);
  filter.parts |= few ? HG_BLOOM_FEW_CLIENTS : HG_BLOOM_MANY_CLIENTS;
  return true;
}

void mark_ipv4(hg_bloom_filter& filter, __u64 first_low, __u64 last_low) {
  if (mark_if_narrow(filter, HG_IPV4, first_low, last_low)) return;
  const __u64 first = hg_ipv4_network_bit(first_low);
  const __u64 last = hg_ipv4_network_bit(last_low);
  for (__u64 word = first / 64; word <= last / 64; ++word) {
    const __u64 from = word == first / 64 ? ~0ULL << first % 64 : ~0ULL;
    const __u64 to = word == last / 64 ? ~0ULL >> (63 - last % 64) : ~0ULL;
    filter.networks[HG_IPV4][word] |= from & to;
  }
  filter.parts |= HG_BLOOM_NETWORKS;
}

void mark_ipv6(hg_bloom_filter& filter, __u64 first_high, __u64 last_high) {
  if (mark_if_narrow(filter, HG_IPV6, first_high, last_high)) return;
  auto& words = filter.networks[HG_IPV6];
  if ((last_high >> 16) - (first_high >> 16) < 64) {
    for (__u64 site = first_high >> 16; site <= last_high >> 16; ++site) {
      const __u64 bit = hg_ipv6_network_bit(site << 16);
      words[bit / 64] |= 1ULL << bit % 64;
    }
  } else if ((last_high >> 32) - (first_high >> 32) < HG_BLOOM_WORDS) {
    for (__u64 block = first_high >> 32; block <= last_high >> 32; ++block)
      words[hg_ipv6_network_bit(block << 32) / 64] = ~0ULL;
  } else {
    std::ranges::fill(words, ~0ULL);
  }
  filter.parts |= HG_BLOOM_NETWORKS;
}

// Word by word: a bit that is set before and after must never read as clear.
template <std::size_t kCount>
void copy_changed_words(const __u64 (&wanted)[kCount], volatile __u64* live) {
  for (std::size_t i = 0; i < kCount; ++i)
    if (live[i] != wanted[i]) live[i] = wanted[i];
}

}  // namespace

void add_to_bloom_filter(hg_bloom_filter& filter, const Range& range) {
  if (range.first <= kAllIpv4.last && range.last >= kAllIpv4.first) {
    mark_ipv4(filter, low_half(std::max(range.first, kAllIpv4.first)),
              low_half(std::min(range.last, kAllIpv4.last)));
  }
  if (!range.first.is_ipv4() || !range.last.is_ipv4())
    mark_ipv6(filter, high_half(range.first), high_half(range.last));
}

void overwrite_bloom_filter(hg_bloom_filter& live, const hg_bloom_filter& wanted) {
  for (const hg_family family : {HG_IPV4, HG_IPV6})
    copy_changed_words(wanted.networks[family], live.networks[family]);
  copy_changed_words(wanted.few_clients, live.few_clients);
  copy_changed_words(wanted.many_clients, live.many_clients);
  live.clients_marked = wanted.clients_marked;
  std::atomic_ref(live.parts).store(wanted.parts);
}

}  // namespace headgate
