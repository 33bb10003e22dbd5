#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Memcached's meta commands, as its doc/protocol.txt describes them.
namespace headgate::memcached {

struct Reply {
  enum class Kind : std::uint8_t {
    kValue,
    kDone,
    kMissing,
    kConflict,  // an add found the key, or a compare-and-swap found it changed
    kStats,
    kServerError,  // such as for want of memory; the connection is still good
  };
  Kind kind = Kind::kMissing;
  std::string text;  // the value, the lines of the statistics, or the error
  std::uint64_t cas = 0;
  // Of an item that has been invalidated: the first reader is told to write it, and the others
  // that somebody is about to.
  bool won_lease = false;
  bool leased_to_another = false;

  // Empty if the statistics lack it.
  [[nodiscard]] std::string_view stat(std::string_view name) const;
};

// Commands that leave together, each of which gets one reply. A key has at most 250 bytes of
// printable ASCII, and no space. An item that is to last over 30 days gets no expiry, since
// Memcached would take that for a date.
class Commands {
 public:
  using Seconds = std::chrono::seconds;
  static constexpr Seconds kNoExpiry = Seconds::max();

  void get(std::string_view key) { add_line("mg ", key, " v c"); }
  // Without counting as a use, which would keep the item from being evicted.
  void peek(std::string_view key) { add_line("mg ", key, " v u"); }
  void set(std::string_view key, std::string_view value, Seconds life) {
    store(key, value, life, "");
  }
  // Only if the key is missing.
  void add(std::string_view key, std::string_view value, Seconds life) {
    store(key, value, life, " ME");
  }
  // Only if the key is there, whose expiry stays.
  void append(std::string_view key, std::string_view value) { store(key, value, kNoExpiry, " MA"); }
  void compare_and_swap(std::string_view key, std::string_view value, Seconds life,
                        std::uint64_t cas) {
    store(key, value, life, " C" + std::to_string(cas));
  }
  // Keeps the value, but voids every `cas` so far and gives the next reader the lease.
  void invalidate(std::string_view key) { add_line("md ", key, " I"); }
  void stats(std::string_view group) { add_line("stats ", group, ""); }
  void ping() { add_line("mn", "", ""); }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  [[nodiscard]] std::size_t size() const { return count_; }

 private:
  void add_line(std::string_view verb, std::string_view key, std::string_view flags);
  void store(std::string_view key, std::string_view value, Seconds life, std::string_view flags);

  std::string bytes_;
  std::size_t count_ = 0;
};

// Cuts a server's bytes into replies.
class ReplyReader {
 public:
  void feed(std::string_view bytes);
  // Nothing until a whole one has come, or after an error.
  std::optional<Reply> next();
  // Not empty: replies can no longer be matched to commands. It may hold any of the server's bytes.
  [[nodiscard]] const std::string& error() const { return error_; }

 private:
  std::optional<Reply> read_value(std::string_view header, std::string_view after);
  std::nullopt_t fail(std::string_view line);

  std::string buffer_;
  std::size_t read_ = 0;
  std::string stats_;
  std::string error_;
};

}  // namespace headgate::memcached
