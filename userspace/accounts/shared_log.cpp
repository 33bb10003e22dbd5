#include "accounts/shared_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/random.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

using redis::Reply;

constexpr std::string_view kLayoutVersion = "1";
// Nobody's request waits for these calls, so store.timeout does not apply.
constexpr Micros kLogTimeout = std::chrono::seconds(2);
constexpr std::size_t kMostInlineBytes = 16 << 10;
constexpr std::size_t kChunkBytes = 64 << 10;
constexpr const char* kEntriesAtOnce = "128";
constexpr const char* kLockMilliseconds = "15000";
constexpr std::size_t kLastUsesAtOnce = 250;
// An entry takes about as much of Redis's memory as this many records.
constexpr std::size_t kEntryWeight = 4;

const redis::Script kAppendEntry(
#include "append_entry.inc"
);

// Until it is appended, a payload expires, so a host that dies leaves nothing behind.
const redis::Script kAddChunk(R"(
  redis.call('RPUSH', KEYS[1], ARGV[1])
  return redis.call('EXPIRE', KEYS[1], 120))");

const redis::Script kDeletePayload(R"(
  if redis.call('PTTL', KEYS[1]) > 0 then redis.call('UNLINK', KEYS[1]) end)");

const redis::Script kDiscardBrokenLog(R"(
  local entry = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])[1]
  if not entry or redis.call('LLEN', KEYS[2]) == tonumber(ARGV[3]) then return 0 end
  for i = 1, #entry[2], 2 do
    if entry[2][i] == 'token' and entry[2][i + 1] == ARGV[2] then
      return redis.call('UNLINK', KEYS[1])
    end
  end
  return 0)");

const redis::Script kRaiseLastUses(R"(
  for i = 1, #ARGV, 2 do
    if ARGV[i] == '0' then
      redis.call('ZREM', KEYS[1], ARGV[i + 1])
    else
      redis.call('ZADD', KEYS[1], 'GT', ARGV[i], ARGV[i + 1])
    end
  end)");

// Adding 0 reads a score, and unlike ZMSCORE it is among the commands of the documented ACL user.
const redis::Script kReadLastUses(R"(
  local seconds = {}
  for i, id in ipairs(ARGV) do
    seconds[i] = tonumber(redis.call('ZADD', KEYS[1], 'XX', 'INCR', 0, id)) or 0
  end
  return seconds)");

Reply answered(Reply reply) {
  if (reply.kind == Reply::Kind::kError)
    throw LogUnavailable("Redis refused: " + printable(reply.text));
  if (reply.failed()) throw LogUnavailable(reply.text);
  return reply;
}

std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{})
    throw DamagedRecord();
  return number;
}

LogEntry parse_entry(Reply& item) {
  if (item.elements.size() != 2) throw DamagedRecord();
  LogEntry entry{.sequence = leading_number(item.elements[0].text)};
  std::vector<Reply>& fields = item.elements[1].elements;
  for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
    const std::string& name = fields[i].text;
    const std::string& value = fields[i + 1].text;
    if (name == "token") entry.token = value;
    if (name == "previous") entry.previous_token = value;
    if (name == "keys") entry.keys_token = value;
    if (name == "version") entry.version = leading_number(value);
    if (name == "born") entry.log_born_at = Instant(Micros(leading_number(value)));
    if (name == "weight") entry.weight = leading_number(value);
    if (name == "base") entry.base_weight = leading_number(value);
    if (name == "covers") entry.is_checkpoint = leading_number(value) != 0;
    if (name == "chunks") entry.chunks = leading_number(value);
    if (name == "records") entry.records = value;
  }
  if (entry.token.empty()) throw DamagedRecord();
  return entry;
}

}  // namespace

SharedLog::SharedLog(const RedisPolicy& policy, const std::string& prefix)
    : format_key_(prefix + ":format"),
      stem_(fmt::format("{}:{}:{{registry}}:", prefix, kLayoutVersion)),
      log_key_(key("log")),
      client_(policy),
      waiter_(policy) {}

void SharedLog::start() {
  client_.start();
  waiter_.start();
}

void SharedLog::stop() {
  client_.stop();
  waiter_.stop();
}

Reply SharedLog::command(std::vector<std::string> words) {
  const std::string routing_key = words.at(1);
  return answered(client_.command(routing_key, std::move(words), kLogTimeout));
}

void SharedLog::check_layout() {
  Reply mark = command({"GET", format_key_});
  if (mark.kind == Reply::Kind::kNil) {
    if (command({"SET", format_key_, std::string(kLayoutVersion), "NX"}).text == "OK") return;
    mark = command({"GET", format_key_});
  }
  if (mark.text != kLayoutVersion)
    throw UnknownLayout(fmt::format(
        "{} in Redis says format {}, and this release reads format {}: run the newer headgate that "
        "wrote it, or set another store.prefix. Redis was not changed.",
        printable(format_key_), quote(mark.text), kLayoutVersion));
}

LogEntry SharedLog::head() {
  Reply last = command({"XREVRANGE", log_key_, "+", "-", "COUNT", "1"});
  return last.elements.empty() ? LogEntry{} : parse_entry(last.elements.front());
}

std::vector<LogEntry> SharedLog::entries_after(std::int64_t sequence) {
  Reply range =
      command({"XRANGE", log_key_, std::to_string(sequence + 1), "+", "COUNT", kEntriesAtOnce});
  std::vector<LogEntry> entries;
  entries.reserve(range.elements.size());
  for (Reply& item : range.elements) entries.push_back(parse_entry(item));
  return entries;
}

std::optional<RecordBatch> SharedLog::records_of(const LogEntry& entry) {
  constexpr std::int64_t kChunksAtOnce = 4;
  std::string bytes = entry.records;
  // Growing would hold two copies for a moment. The bound is for a damaged entry.
  bytes.reserve(std::clamp<std::int64_t>(entry.chunks, 0, 1 << 14) * kChunkBytes);
  for (std::int64_t next = 0; next < entry.chunks;) {
    const Reply chunks = command({"LRANGE", payload_key(entry.token), std::to_string(next),
                                  std::to_string(next + kChunksAtOnce - 1)});
    if (chunks.elements.empty()) return std::nullopt;
    for (const Reply& chunk : chunks.elements) bytes += chunk.text;
    next += std::ssize(chunks.elements);
  }
  return RecordBatch(std::move(bytes));
}

bool SharedLog::wait_after(std::int64_t sequence, Micros at_most) {
  return !waiter_
              .command(log_key_,
                       {"XREAD", "COUNT", "1", "BLOCK", std::to_string(at_most.count() / 1000),
                        "STREAMS", log_key_, std::to_string(sequence)},
                       2 * at_most + kLogTimeout / 4)
              .failed();
}

SharedLog::ChunkedPayload::ChunkedPayload(SharedLog& log, const RecordBatch& batch)
    : log_(log), batch_(batch), token_(fmt::format("{:016x}", random_u64())) {
  if (!is_uploaded(batch)) return;
  const std::string& bytes = batch.bytes();
  try {
    for (std::size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
      ++chunks_;
      answered(log_.client_.run(kAddChunk, {log_.payload_key(token_)},
                                {bytes.substr(offset, kChunkBytes)}, kLogTimeout));
    }
  } catch (const LogUnavailable&) {
    withdraw();
    throw;
  }
}

bool SharedLog::ChunkedPayload::is_uploaded(const RecordBatch& batch) {
  return batch.bytes().size() > kMostInlineBytes;
}

SharedLog::ChunkedPayload::~ChunkedPayload() { withdraw(); }

void SharedLog::ChunkedPayload::withdraw() {
  if (chunks_ != 0) log_.client_.run(kDeletePayload, {log_.payload_key(token_)}, {}, kLogTimeout);
}

std::optional<LogEntry> SharedLog::append(const ChunkedPayload& payload,
                                          const AppendConditions& conditions) {
  const LogEntry covered = conditions.covers != nullptr ? *conditions.covers : LogEntry{};
  Reply reply = client_.run(
      kAppendEntry, {log_key_, key("parcels"), payload_key(payload.token_)},
      {payload.token_, payload.chunks_ == 0 ? payload.batch_.bytes() : "",
       std::to_string(payload.chunks_), std::to_string(payload.batch_.count() + kEntryWeight),
       std::to_string(conditions.lowest_version), conditions.changes_keys ? "1" : "0",
       conditions.keys_token.value_or("*"), std::to_string(covered.sequence), covered.token},
      kLogTimeout);
  if (reply.kind == Reply::Kind::kUnknown) throw UnknownOutcome(reply.text);
  reply = answered(std::move(reply));
  if (reply.text == "overtaken") return std::nullopt;
  if (reply.text == "incomplete") throw LogUnavailable("Redis lost a part of the upload");
  return parse_entry(reply);
}

SharedLog::CompactionLock::CompactionLock(SharedLog& log)
    : log_(log),
      granted_(log.command({"SET", log.key("turn"), "1", "NX", "PX", kLockMilliseconds}).text ==
               "OK") {}

SharedLog::CompactionLock::~CompactionLock() {
  const std::string lock = log_.key("turn");
  if (granted_) log_.client_.command(lock, {"UNLINK", lock}, kLogTimeout);
}

bool SharedLog::discard_if_broken(const LogEntry& entry) {
  return answered(client_.run(
                      kDiscardBrokenLog, {log_key_, payload_key(entry.token)},
                      {std::to_string(entry.sequence), entry.token, std::to_string(entry.chunks)},
                      kLogTimeout))
             .integer != 0;
}

void SharedLog::sweep() {
  Reply first = command({"XRANGE", log_key_, "-", "+", "COUNT", "1"});
  if (first.elements.empty()) return;
  const std::string before = fmt::format("({}", parse_entry(first.elements.front()).version);
  const Reply tokens = command({"ZRANGE", key("parcels"), "-inf", before, "BYSCORE"});
  for (const Reply& token : tokens.elements) {
    command({"UNLINK", payload_key(token.text)});
    command({"ZREM", key("parcels"), token.text});
  }
}

void SharedLog::raise_last_uses(const LastUses& uses) {
  for (auto next = uses.begin(); next != uses.end();) {
    std::vector<std::string> arguments;
    for (; next != uses.end() && arguments.size() < 2 * kLastUsesAtOnce; ++next) {
      arguments.push_back(std::to_string(next->second.time_since_epoch().count()));
      arguments.push_back(next->first);
    }
    answered(client_.run(kRaiseLastUses, {key("used")}, std::move(arguments), kLogTimeout));
  }
}

void SharedLog::read_last_uses(LastUses& uses) {
  for (auto next = uses.begin(); next != uses.end();) {
    auto asked = next;
    std::vector<std::string> ids;
    while (next != uses.end() && ids.size() < kLastUsesAtOnce) ids.push_back((next++)->first);
    const Reply times =
        answered(client_.run(kReadLastUses, {key("used")}, std::move(ids), kLogTimeout));
    for (auto time = times.elements.begin(); time != times.elements.end() && asked != next;
         ++time, ++asked)
      asked->second =
          std::max(asked->second, std::chrono::sys_seconds(std::chrono::seconds(time->integer)));
  }
}

}  // namespace headgate
