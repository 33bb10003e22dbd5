#include <gmock/gmock.h>
#include <sqlite3.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "accounts/record_batch.hpp"
#include "host.hpp"
#include "transport/sqlite/commit_mark.hpp"
#include "transport/sqlite/statement.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

void run_sql(const fs::path& folder, const std::string& sql) {
  sqlite3* handle = nullptr;
  ASSERT_EQ(sqlite3_open((folder / "state.db").c_str(), &handle), SQLITE_OK);
  sqlite::execute(handle, sql);
  sqlite3_close(handle);
}

std::map<fs::path, std::string> files_in(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const auto& file : fs::directory_iterator(folder))
    files[file] = (std::ostringstream() << std::ifstream(file.path()).rdbuf()).str();
  return files;
}

void expect_refused_untouched(const fs::path& folder, const std::string& cause) {
  const auto before = files_in(folder);
  EXPECT_THAT([&] { const StateDatabase database(folder); },
              ThrowsMessage<std::runtime_error>(HasSubstr(cause)));
  EXPECT_EQ(files_in(folder), before);
}

TEST(StateDatabase, RefusesWhatItDoesNotKnowAndLeavesItUntouched) {
  const test::Scratch newer;
  std::make_unique<StateDatabase>(newer.path()).reset();
  run_sql(newer.path(), "PRAGMA user_version = 2");
  expect_refused_untouched(newer.path(), "has format 2");

  const test::Scratch foreign;
  run_sql(foreign.path(), "CREATE TABLE recipes (name)");
  expect_refused_untouched(foreign.path(), "another program's database");

  const test::Scratch text;
  text.write("state.db", std::string(1000, 'x'));
  expect_refused_untouched(text.path(), "state.db is damaged: file is not a database");
}

void flip_bit(const fs::path& file, std::size_t bit) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  const auto offset = static_cast<std::streamoff>(bit / 8);
  const int byte = stream.seekg(offset).get();
  stream.seekp(offset).put(static_cast<char>(byte ^ (1 << bit % 8)));
}

std::string content_of(StateDatabase& database) {
  RecordBatch records;
  database.read_records([&](const Record& record) { records.add(record); });
  std::string content = records.bytes();
  database.read_counter_blocks([&](std::string_view block) { content += block; });
  return content;
}

TEST(StateDatabase, AFlippedBitIsNoticedOrChangesNothing) {
  Host host;
  host.account_store->put_keys(many_keys(300));
  host.put(Ban{.target = prefix_of("192.0.2.1"), .expires_at = host.now() + 1h});
  host.database->append_counter_block(std::string(3000, 'c'));
  const std::string content = content_of(*host.database);
  const test::Scratch crashed;
  fs::copy(host.folder.path(), crashed.path());
  host.stop();

  std::mt19937_64 random(1);
  for (const fs::path& file : {crashed.path() / "state.db-wal", host.folder.path() / "state.db"}) {
    int noticed = 0;
    for (int round = 0; round < 60; ++round) {
      const test::Scratch copy;
      fs::copy(file.parent_path(), copy.path());
      const std::size_t bit = random() % (8 * fs::file_size(file));
      flip_bit(copy.path() / file.filename(), bit);
      std::optional<StateDatabase> database;
      try {
        database.emplace(copy.path());
      } catch (const std::runtime_error& error) {
        EXPECT_THAT(error.what(), HasSubstr("is damaged")) << file << " bit " << bit;
        ++noticed;
        continue;
      }
      EXPECT_TRUE(content_of(*database) == content) << file << " bit " << bit;
    }
    EXPECT_GT(noticed, 10) << file;
  }
}

TEST(StateDatabase, APowerCutMayUndoOnlyWhatWasNotSynced) {
  const test::Scratch folder;
  sqlite::CommitMark mark(folder.path(), false, 0);
  mark.note_commit(5, true);
  mark.note_commit(7, false);
  EXPECT_EQ(sqlite::CommitMark::read(folder.path(), sqlite::current_boot_id())->least_commits, 7);
  EXPECT_EQ(sqlite::CommitMark::read(folder.path(), "another-boot")->least_commits, 5);
}

TEST(StateDatabase, AnEditByAnotherProgramIsNoDamageAndLeavesItGuarded) {
  Host host;
  host.account_store->put_keys(many_keys(2, "enterprise"));
  host.stop();
  run_sql(host.folder.path(), "DELETE FROM records WHERE id = CAST('k0' AS BLOB)");
  host.start();
  EXPECT_EQ(host.account_cache->sizes().keys, 1);
  host.stop();
  const fs::path file = host.folder.path() / "state.db";
  const std::string bytes = files_in(host.folder.path()).at(file);
  for (std::size_t at = 0; (at = bytes.find("enterprise", at + 1)) != std::string::npos;)
    flip_bit(file, 8 * at);
  expect_refused_untouched(host.folder.path(), "do not match their checksum");
}

TEST(StateDatabase, ALargeChangeThatACrashInterruptsIsWholeOrAbsent) {
  for (const bool was_complete : {false, true}) {
    Host host;
    RecordBatch block;
    block.put(key_named("staged"));
    block.put(key_named("changed-since"));
    std::vector<Record> records;
    block.unpack(2, records);
    RecordBatch versioned;
    for (const Record& record : records) versioned.add(record);
    int calls = 0;
    try {
      host.database->stage_blocks([&] {
        if (calls++ == 0) return versioned.bytes();
        if (!was_complete) throw std::logic_error("a crash");
        return std::string();
      });
    } catch (const std::logic_error&) {
      EXPECT_FALSE(was_complete);
    }
    host.start();
    EXPECT_EQ(host.tier_of("staged"), was_complete ? "free" : "unknown");
    host.put(key_named("changed-since", "pro"));
    host.account_store->put_keys(many_keys(5000));
    EXPECT_FALSE(host.database->staged_block_after(0));
    host.start();
    EXPECT_EQ(host.tier_of("changed-since"), "pro");
    EXPECT_EQ(host.account_cache->sizes().keys, was_complete ? 5002 : 5001);
  }
}

TEST(StateDatabase, IsPrivateAndHasOneOwner) {
  const test::Scratch scratch;
  const fs::path folder = scratch.path() / "state";
  StateDatabase database(folder);
  EXPECT_TRUE(fs::exists(database.back_up(Instant{})));
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  for (const auto& file : fs::directory_iterator(folder))
    EXPECT_EQ(file.status().permissions(), fs::perms::owner_read | fs::perms::owner_write) << file;
  EXPECT_THAT([&] { const StateDatabase second(folder); },
              ThrowsMessage<std::runtime_error>(HasSubstr("another daemon")));
}

TEST(StateDatabase, KeepsBlocksOfCountersInOrderUntilTheyAreDropped) {
  const test::Scratch folder;
  const std::string binary("\0\xff", 2);
  const std::int64_t oldest = StateDatabase(folder.path()).append_counter_block("dropped");
  StateDatabase database(folder.path());
  database.append_counter_block("z");
  database.append_counter_block(binary);
  database.drop_counter_blocks_through(oldest);
  std::vector<std::string> blocks;
  database.read_counter_blocks([&](std::string_view block) { blocks.emplace_back(block); });
  EXPECT_THAT(blocks, testing::ElementsAre("z", binary));
}

TEST(StateDatabase, AChangeMadeWithoutPrivilegesSurvivesKill9) {
  Host host;
  host.stop();
  const pid_t child = ::fork();
  if (child == 0) {
    host.start();
    constexpr uid_t kNobody = 65534;
    if (::geteuid() == 0 && ::setuid(kNobody) != 0) ::_exit(1);
    try {
      host.account_store->put_keys(many_keys(3000, "pro"));
    } catch (const std::exception&) {
      ::_exit(2);
    }
    (void)std::raise(SIGKILL);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status)) << WEXITSTATUS(status);
  host.start();
  EXPECT_EQ(host.account_cache->sizes().keys, 3000);
  EXPECT_EQ(host.tier_of("k2999"), "pro");
}

// These bytes are what users have stored. They must read the same in every release.
TEST(StateDatabase, ReadsFormatOne) {
  Host host;
  host.stop();
  const std::string address = "00000000000000000000FFFFC000020180";
  run_sql(host.folder.path(),
          fmt::format("INSERT INTO records VALUES"
                      " (1, CAST('k1' AS BLOB), X'{0:02x}E8070370726F0461636D65', 5, 0),"
                      " (2, CAST('acme' AS BLOB), X'04676F6C64', 5, 0),"
                      " (3, X'{1}', X'0007000000047370616D', 5, 0),"
                      " (4, X'{1}', X'01070902FFFFFFFFFFFFFF0F00', 5, 0),"
                      " (5, X'{1}6B65793A6B31', X'FFFFFFFFFFFFFF0F0370726F', 5, 0),"
                      " (99, X'01', X'02', 5, 0)",
                      fmt::join(hash_secret("secret-k1"), ""), address));
  host.start();
  const ApiKey key = host.account_cache->key_by_secret(hash_secret("secret-k1")).value();
  EXPECT_EQ(std::tie(key.id, key.tier, key.tenant, key.created_at),
            std::tuple("k1", "pro", "acme", Instant(1ms)));
  EXPECT_EQ(host.account_cache->tier_of_tenant("acme"), "gold");
  const Prefix client = prefix_of("192.0.2.1");
  const Ban manual = host.account_cache->bans_on(client, host.now()).at(0);
  EXPECT_EQ(std::tie(manual.reason, manual.expires_at), std::tuple("spam", std::nullopt));
  const Ban automatic = host.account_cache->last_automatic_ban(client, host.now()).value();
  EXPECT_EQ(
      std::tie(automatic.scope, automatic.created_at, automatic.expires_at, automatic.offence),
      std::tuple(BanScope::kBanPorts, Instant(7us), Instant(9us), 2));
  EXPECT_EQ(host.account_cache->promotions_of("key:k1", host.now()).at(0).tier, "pro");
}

TEST(RecordBatch, EveryTruncationIsFoundDamaged) {
  RecordBatch whole;
  whole.put(key_named("k1"));
  for (std::size_t size = 1; size < whole.bytes().size(); ++size) {
    std::vector<Record> records;
    EXPECT_THROW(RecordBatch(whole.bytes().substr(0, size)).unpack(1, records), DamagedRecord);
  }
}

}  // namespace
}  // namespace headgate
