#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace headgate {

bool is_gzipped(std::string_view bytes);

// Unpacks a gzip stream, or several that were concatenated, a piece at a time.
class GzipReader {
 public:
  // Gives the next of the packed bytes, under 4 GiB, valid until its next call. Empty at the end.
  using Source = std::function<std::string_view()>;

  explicit GzipReader(Source source);
  ~GzipReader();

  // The next piece, valid until the next call. Empty at the end, or where the damage begins.
  std::string_view read();
  // Whether the stream turned out to be cut short or corrupt.
  [[nodiscard]] bool is_damaged() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
