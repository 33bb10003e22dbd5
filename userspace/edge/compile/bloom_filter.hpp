#pragma once

#include "headgate/bloom_filter.h"
#include "net/address.hpp"

namespace headgate {

// Only sets bits, so packets may read the filter meanwhile.
void add_to_bloom_filter(hg_bloom_filter& filter, const Range& range);

// Packets may read `live` meanwhile, and find in it all that both filters hold.
void overwrite_bloom_filter(hg_bloom_filter& live, const hg_bloom_filter& wanted);

}  // namespace headgate
