#include "transport/memcached/client.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"

namespace headgate::memcached {
namespace {

using enum Response::Outcome;

constexpr Micros kOwnCallTimeout = std::chrono::seconds(1);
constexpr Micros kHeartbeat = std::chrono::milliseconds(500);
constexpr Micros kClockInterval = std::chrono::minutes(1);
constexpr std::size_t kMostUnsentBytes = 32 << 20;
constexpr std::string_view kSilent = "it did not answer in time";

}  // namespace

Client::Client(EventLoop& loop, HostPort server, ClockRead clock_read)
    : loop_(loop),
      server_(std::move(server)),
      clock_read_(std::move(clock_read)),
      waiting_(loop,
               [this](const auto& overdue) { fail(overdue, kNotSent, "not connected in time"); }),
      sent_(loop, [this](const auto& overdue) { fail(overdue, kUnknown, kSilent); }) {
  later({}, [this] { connect(); });
  later(kHeartbeat, [this] { beat(); });
}

void Client::send(Commands commands, Deadline deadline, Answered done) {
  std::string refusal = failure_;
  if (waiting_.full() || sent_.full() || (stream_ && stream_->unsent_bytes() > kMostUnsentBytes))
    refusal = described("too many commands are waiting for it");
  if (refusal.empty() && deadline <= deadline_in({}))
    refusal = described("store.timeout passed before it could be asked");
  if (!refusal.empty())
    return later({}, [done = std::move(done), refusal] { done({kNotSent, {}, refusal}); });
  Call call{std::move(commands), deadline, std::move(done)};
  is_ready_ ? transmit(std::move(call)) : waiting_.push(std::move(call));
}

void Client::connect() {
  reader_ = {};
  stream_.emplace(loop_, server_, nullptr, attempts_++,
                  ByteStream::Events{[this] { greet(); },
                                     [this](std::string_view bytes) { return receive(bytes); },
                                     [this](const std::string& why) { drop(why); }});
}

void Client::greet() {
  Commands greeting;
  greeting.stats("settings");
  greeting.stats("");
  greeting.ping();
  transmit({std::move(greeting), deadline_in(kOwnCallTimeout), [this](const Response& response) {
              if (response.outcome != kAnswered) {
                // Unless the connection is gone already, the greeting is overdue.
                if (stream_) drop(kSilent);
                return;
              }
              if (response.replies[0].stat("cas_enabled") == "no")
                return drop("it cannot compare and swap: start it without -C");
              read_clock(response.replies[1]);
              is_ready_ = true;
              ready_at_ = deadline_in({});
              failure_.clear();
              --attempts_;  // this address works, so it comes first next time too
              for (Call& call : waiting_.take_all()) transmit(std::move(call));
            }});
}

void Client::read_clock(const Reply& stats) {
  clock_read_at_ = deadline_in({});
  if (const auto seconds = parse_number<std::uint32_t>(stats.stat("time")))
    clock_read_(Instant(std::chrono::seconds(*seconds)));
}

void Client::transmit(Call call) {
  stream_->send(call.commands.bytes());
  call.replies.reserve(call.commands.size());
  sent_.push(std::move(call));
}

std::string Client::receive(std::string_view bytes) {
  heard_since_beat_ = true;
  reader_.feed(bytes);
  // A callback may drop the connection.
  while (stream_) {
    std::optional<Reply> reply = reader_.next();
    if (!reply) break;
    if (sent_.empty()) return "it sent a reply to no command";
    sent_.front().replies.push_back(*std::move(reply));
    if (sent_.front().replies.size() < sent_.front().commands.size()) continue;
    Call call = sent_.pop();
    // A server that was silent is good again once it has caught up.
    if (is_ready_ && !sent_.holds_expired()) failure_.clear();
    if (call.done) call.done({kAnswered, std::move(call.replies)});
  }
  return reader_.error();
}

void Client::fail(const std::vector<Answered>& calls, Response::Outcome outcome,
                  std::string_view why) {
  failure_ = described(why);
  for (const Answered& done : calls) done({outcome, {}, failure_});
}

void Client::drop(std::string_view why) {
  const std::string reason = described(why);
  const bool had_lasted = is_ready_ && deadline_in({}) - ready_at_ > kOwnCallTimeout;
  // A server may close a good connection and accept the next, so that alone is no outage.
  if (!had_lasted || !failure_.empty()) failure_ = reason;
  is_ready_ = false;
  stream_.reset();
  later(backoff_.next(had_lasted), [this] { connect(); });
  const std::vector<Call> unsent = waiting_.take_all();
  for (const Call& call : sent_.take_all()) call.done({kUnknown, {}, reason});
  for (const Call& call : unsent) call.done({kNotSent, {}, reason});
}

// Finds a silent partition, also on a connection that nothing else is using.
void Client::beat() {
  later(kHeartbeat, [this] { beat(); });
  const bool was_quiet = !std::exchange(heard_since_beat_, false);
  if (was_quiet && sent_.holds_expired()) return drop(kSilent);
  if (!up()) return;
  const bool wants_clock = deadline_in({}) - clock_read_at_ > kClockInterval;
  if (!wants_clock && !(was_quiet && sent_.empty())) return;
  Commands commands;
  wants_clock ? commands.stats("") : commands.ping();
  transmit({std::move(commands), deadline_in(kOwnCallTimeout),
            [this, wants_clock](const Response& response) {
              if (wants_clock && response.outcome == kAnswered) read_clock(response.replies[0]);
            }});
}

void Client::later(Micros delay, std::function<void()> task) {
  auto guarded = [alive = std::weak_ptr(alive_), task = std::move(task)] {
    if (!alive.expired()) task();
  };
  delay == Micros() ? loop_.post(std::move(guarded)) : loop_.after(delay, std::move(guarded));
}

std::string Client::described(std::string_view why) const {
  return fmt::format("Memcached at {}: {}", name_of(server_), printable(why));
}

}  // namespace headgate::memcached
