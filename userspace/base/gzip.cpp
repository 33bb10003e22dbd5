#include "base/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <new>
#include <utility>

namespace headgate {

bool is_gzipped(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

struct GzipReader::State {
  Source source;
  z_stream stream{};
  int status = Z_OK;
  std::array<char, 65536> piece{};
};

GzipReader::GzipReader(Source source) : state_(new State{std::move(source)}) {
  constexpr int kGzipWrapper = 16;
  if (inflateInit2(&state_->stream, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
}

GzipReader::~GzipReader() { inflateEnd(&state_->stream); }

std::string_view GzipReader::read() {
  auto& [source, stream, status, piece] = *state_;
  stream.next_out = reinterpret_cast<Bytef*>(piece.data());
  stream.avail_out = static_cast<uInt>(piece.size());
  while (stream.avail_out != 0 && !is_damaged()) {
    if (stream.avail_in == 0) {
      const std::string_view packed = source();
      stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
      stream.avail_in = static_cast<uInt>(packed.size());
    }
    if (status == Z_STREAM_END && stream.avail_in == 0) break;
    if (status == Z_STREAM_END) inflateReset(&stream);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  return {piece.data(), piece.size() - stream.avail_out};
}

bool GzipReader::is_damaged() const {
  return state_->status != Z_OK && state_->status != Z_STREAM_END;
}

}  // namespace headgate
