#include "support/inputs.hpp"

#include <zlib.h>

namespace headgate::test {

Address address(std::string_view text) { return parse_address(text).value(); }

std::string gzip(std::string_view bytes) {
  std::string input(bytes);
  std::string packed(2 * bytes.size() + 100, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(input.data()),
                  .avail_in = static_cast<uInt>(input.size()),
                  .next_out = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_out = static_cast<uInt>(packed.size())};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace headgate::test
