#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "transport/sqlite/record.hpp"

namespace headgate {

// The SQLite file in the state folder. It opens all that it needs in the constructor, so it goes on
// working after the process has given up its privileges. Any thread may call.
class StateDatabase {
 public:
  enum class OnDamage : std::uint8_t {
    kRefuse,
    kTakeFleetCopy,  // sets the file aside and starts empty, unless it was a lone host's
    kSetAside,
  };
  // Refuses, untouched, a file of a newer format or one that another daemon has open.
  explicit StateDatabase(const std::filesystem::path& state_dir,
                         OnDamage on_damage = OnDamage::kRefuse);
  ~StateDatabase();

  // The memory store's log: blocks whose bytes only that store understands. A block is on the disk
  // on return, and its number is higher than that of any other.
  std::int64_t append_counter_block(std::string_view block);
  void drop_counter_blocks_through(std::int64_t number);
  // Oldest first.
  void read_counter_blocks(const std::function<void(std::string_view block)>& visit);

  enum class Write : std::uint8_t {
    kOwn,      // replaces whatever is there, and is on the disk on return
    kIfNewer,  // yields to a higher version; a power cut may undo it, a crash cannot
  };
  using Settings = std::map<std::string, std::string>;
  // In one transaction. Leaves in `records` only those that changed something.
  void write_records(std::vector<Record>& records, Write how, const Settings& settings = {});
  // In order of identity. Other calls may come between two pages, but `visit` must make none.
  void read_records(const std::function<void(const Record&)>& visit,
                    RecordKind first_kind = RecordKind{});
  // Whether Write::kIfNewer would store it.
  [[nodiscard]] bool is_newer(const Record& record);
  // Drops those that are past kExpiryGrace, and the oldest when very many are within it.
  void forget_records(Instant now);
  // Empty when unset.
  [[nodiscard]] std::string setting(std::string_view name);

  // Raises the stored times to these; the epoch removes one. A power cut may undo it.
  void raise_last_uses(const LastUses& uses);
  // Raises each time to the stored one.
  void read_last_uses(LastUses& uses);

  // A change that is too large to hold the database for is first stored as blocks of packed
  // records, all or none, and is on the disk on return. `next_block` ends with an empty one. Other
  // calls may come between two blocks.
  void stage_blocks(const std::function<std::string()>& next_block);
  struct StagedBlock {
    std::int64_t number = 0;
    std::string bytes;
  };
  [[nodiscard]] std::optional<StagedBlock> staged_block_after(std::int64_t number);
  void drop_staged_block(std::int64_t number);
  // Between the steps of a long task. A mutex is not fair, so other threads would get no turn.
  static void let_others_in();

  // Gives every record this version and drops those of removals.
  void restamp_records(std::int64_t version);
  void clear_records();
  // Copies the database to a new file beside it, and returns that.
  std::filesystem::path back_up(Instant now);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace headgate
