#pragma once

#include <fmt/compile.h>

#include <algorithm>
#include <concepts>
#include <string>
#include <string_view>

namespace headgate {

// Text that append() writes as a JSON string, quotes included.
struct JsonText {
  std::string_view text;
};

void append_json(std::string& out, JsonText piece);

namespace pieces {

constexpr std::size_t kLongestNumber = 20;

constexpr std::size_t most_bytes(std::string_view text) { return text.size(); }
constexpr std::size_t most_bytes(std::integral auto /*number*/) { return kLongestNumber; }

[[gnu::always_inline]] inline char* write(char* at, std::string_view text) {
  return std::copy_n(text.data(), text.size(), at);
}
char* write(char* at, std::integral auto number) {
  return fmt::format_to(at, FMT_COMPILE("{}"), number);
}

}  // namespace pieces

// Answers are written into strings that keep their memory from one request to the next. Room is
// made once, and inlining turns each literal into a few stores.
template <typename... Pieces>
[[gnu::always_inline]] inline void append(std::string& out, const Pieces&... all) {
  if constexpr (sizeof...(Pieces) == 1 && (std::same_as<Pieces, JsonText> && ...)) {
    append_json(out, all...);
  } else if constexpr ((std::same_as<Pieces, JsonText> || ...)) {
    (append(out, all), ...);
  } else {
    const std::size_t start = out.size();
    out.append((pieces::most_bytes(all) + ...), '\0');
    char* at = out.data() + start;
    ((at = pieces::write(at, all)), ...);
    out.erase(static_cast<std::size_t>(at - out.data()));
  }
}

}  // namespace headgate
