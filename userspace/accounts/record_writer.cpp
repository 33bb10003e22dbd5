#include "accounts/record_writer.hpp"

#include <spdlog/spdlog.h>

#include <stdexcept>

#include "model/account_store.hpp"

namespace headgate {

void RecordWriter::write(std::vector<Record>& records, StateDatabase::Write how,
                         const StateDatabase::Settings& settings) {
  const std::scoped_lock lock(mutex_);
  if (!holding_) {
    try {
      database_.write_records(records, how, settings);
      return;
    } catch (const std::runtime_error& error) {
      if (on_failure_ == OnDiskFailure::kRefuse) throw StoreUnavailable(error.what());
      holding_ = true;
      set_failure(std::string("changes apply, but wait in memory to be saved: ") + error.what());
      spdlog::warn("{}", failure());
    }
  }
  std::erase_if(records, [&](const Record& record) { return !hold(record, how); });
  for (const auto& [name, value] : settings) settings_[name] = value;
}

// Returns whether it changes anything.
bool RecordWriter::hold(const Record& record, StateDatabase::Write how) {
  std::pair identity(record.kind, std::string(record.id));
  const auto is_newer = [&] {
    if (const auto held = records_.find(identity); held != records_.end())
      return record.replaces(held->second.value, held->second.version);
    try {
      return database_.is_newer(record);
    } catch (const std::runtime_error&) {
      return true;  // nearly always so, and the disk cannot even be read
    }
  };
  if (how == StateDatabase::Write::kIfNewer && !is_newer()) return false;
  records_[std::move(identity)] = {std::string(record.value), record.version, record.keep_until_us};
  return true;
}

Record RecordWriter::view(const UnsavedRecords::value_type& entry) {
  const auto& [identity, unsaved] = entry;
  return {identity.first, identity.second, unsaved.value, unsaved.version, unsaved.keep_until_us};
}

void RecordWriter::read(const std::function<void(const Record&)>& visit,
                        RecordKind first_kind) const {
  std::unique_lock lock(mutex_);
  const UnsavedRecords unsaved(records_.lower_bound({first_kind, ""}), records_.end());
  lock.unlock();
  auto next = unsaved.begin();
  database_.read_records(
      [&](const Record& saved) {
        while (next != unsaved.end() && view(*next).identity() < saved.identity())
          visit(view(*next++));
        const bool is_replaced =
            next != unsaved.end() && view(*next).identity() == saved.identity();
        visit(is_replaced ? view(*next++) : saved);
      },
      first_kind);
  while (next != unsaved.end()) visit(view(*next++));
}

void RecordWriter::retry() {
  while (save_some()) StateDatabase::let_others_in();
}

bool RecordWriter::save_some() {
  constexpr std::size_t kRecordsAtOnce = 4096;
  const std::scoped_lock lock(mutex_);
  if (!holding_) return false;
  std::vector<Record> records;
  auto end = records_.begin();
  while (end != records_.end() && records.size() < kRecordsAtOnce) records.push_back(view(*end++));
  const bool is_last = end == records_.end();
  try {
    database_.write_records(records, StateDatabase::Write::kOwn,
                            is_last ? settings_ : StateDatabase::Settings());
  } catch (const std::runtime_error&) {
    return false;
  }
  records_.erase(records_.begin(), end);
  if (!is_last) return true;
  settings_.clear();
  holding_ = false;
  set_failure({});
  spdlog::info("the changes that waited in memory are saved");
  return false;
}

std::string RecordWriter::failure() const {
  const std::scoped_lock lock(failure_mutex_);
  return failure_;
}

void RecordWriter::set_failure(std::string why) {
  const std::scoped_lock lock(failure_mutex_);
  failure_ = std::move(why);
}

}  // namespace headgate
