#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "counters/fallback/fallback_state.hpp"
#include "counters/memory/memory_counters.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// Keeps the quotas, the settled tickets and what Redis has yet to be told in the state database, as
// a log of changes. With a row for each counter, every change among a million would rewrite a page
// of the file.
class CounterSaver {
 public:
  // Loads what was saved. `counters` must not have been used yet. `fallback` is null with the
  // memory store.
  CounterSaver(MemoryCounters& counters, FallbackState* fallback, StateDatabase& database);

  // If it throws, the next call writes what this one could not. Any thread may call.
  void save();
  // Voids what the log holds for Redis.
  void note_fleet_left();
  // From a move out of the memory store, also over restarts, until note_move_shared().
  [[nodiscard]] bool has_unshared_move() const { return has_unshared_move_; }
  void note_move_shared() { has_unshared_move_ = false; }

 private:
  // Appends all that is live again, shard by shard, and then drops what came before.
  struct Rewrite {
    std::int64_t last_old_block = 0;
    std::size_t old_bytes = 0;
    std::size_t next_part = 0;
    std::size_t live_bytes = 0;
  };

  // Who wrote the log last.
  struct Writer {
    bool is_first_release = false;
    std::string fleet;
    Instant last_expiry;  // of all that it holds
  };

  void restore_entry(std::string_view& block, Instant now, Writer& writer);
  void restore_header(std::string_view& block, Writer& writer);
  void take_over_from(const Writer& writer);
  [[nodiscard]] Backlog::Visitor backlog_packer();
  [[nodiscard]] std::string header() const;
  void add_header_if_changed();
  void add_live_part(std::size_t part);
  void add_changes();
  void advance_rewrite(std::size_t by_bytes);
  void write_block();
  [[nodiscard]] std::size_t logged_bytes() const { return written_bytes_ + block_.size(); }

  MemoryCounters& counters_;
  FallbackState* fallback_;
  std::string fleet_;  // the prefix in Redis; empty with the memory store
  StateDatabase& database_;
  std::mutex mutex_;
  std::string block_;  // taken from the counters, and not yet written
  std::int64_t last_block_ = 0;
  std::size_t written_bytes_ = 0;
  std::size_t live_bytes_ = 0;  // as of the last rewrite
  std::optional<Rewrite> rewrite_;
  std::string saved_header_;
  std::atomic<bool> has_unshared_move_ = false;
};

}  // namespace headgate
