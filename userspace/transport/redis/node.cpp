#include "transport/redis/node.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/text.hpp"
#include "transport/redis/credentials.hpp"

namespace headgate::redis {
namespace {

constexpr Micros kOwnCallTimeout = std::chrono::seconds(1);
constexpr Micros kHeartbeat = std::chrono::seconds(1);
constexpr Micros kLongestStall = std::chrono::milliseconds(500);
constexpr std::size_t kMostUnsentBytes = 32 << 20;

constexpr std::string_view kIsReplica = "it is a replica, not the primary";

}  // namespace

Node::Node(EventLoop& loop, RedisPolicy policy, std::shared_ptr<TlsSettings> tls, HostPort server,
           Role role, Finished finished)
    : loop_(loop),
      policy_(std::move(policy)),
      tls_(std::move(tls)),
      server_(std::move(server)),
      role_(role),
      finished_(std::move(finished)),
      waiting_(loop, [this](auto overdue) { give_up_waiting(std::move(overdue)); }),
      sent_(loop, [this](auto overdue) { stall(std::move(overdue)); }) {}

void Node::start() {
  later({}, [this] { connect(); });
  later(kHeartbeat, [this] { beat(); });
}

std::string Node::refusal() const {
  if (down()) return failure_;
  if (waiting_.full() || sent_.full() ||
      (connection_ && connection_->unsent_bytes() > kMostUnsentBytes))
    return described("too many commands are waiting for it");
  return {};
}

void Node::submit(Call call) {
  if (phase_ == Phase::kReady)
    transmit(std::move(call));
  else
    waiting_.push(std::move(call));
}

void Node::connect() {
  if (auto renewed = renewed_credentials()) {
    policy_.password = std::move(renewed->password);
    policy_.sentinel_password = std::move(renewed->sentinel_password);
    tls_ = std::move(renewed->tls);
  }
  phase_ = Phase::kGreeting;
  connection_.emplace(
      loop_, server_, tls_, attempts_++,
      Connection::Events{[this] { greet(); }, [this](Reply reply) { receive(std::move(reply)); },
                         [this](const std::string& why) { drop(why); }});
}

void Node::log_in() {
  const bool has_own_login = role_ == Role::kSentinel && !policy_.sentinel_password.empty();
  const std::string& user = has_own_login ? policy_.sentinel_user : policy_.user;
  const std::string& password = has_own_login ? policy_.sentinel_password : policy_.password;
  if (password.empty() && user.empty()) return;
  std::vector<std::string> login{"AUTH", password};
  if (!user.empty()) login.insert(login.begin() + 1, user);
  // Sentinels often have no password. The reply is not quoted, since it can echo ours.
  ask(std::move(login), [this, has_own_login](const Reply& reply) {
    const bool is_wrong = reply.is_error("WRONGPASS");
    if (!reply.failed() || (role_ == Role::kSentinel && !(has_own_login && is_wrong))) return;
    drop(is_wrong ? "it refused the user or password (WRONGPASS)"
                  : "it refused to log in: it may have no password set, or too many clients");
  });
}

void Node::greet() {
  log_in();
  if (role_ == Role::kPrimary && policy_.database != 0)
    ask({"SELECT", std::to_string(policy_.database)}, [this](const Reply& reply) {
      if (reply.failed()) drop(reply.text);
    });
  if (role_ == Role::kPrimary) ask({"ROLE"}, [this](const Reply& reply) { check_role(reply); });
  ask({"PING"}, [this](const Reply& reply) {
    if (reply.is_error("NOAUTH") && role_ == Role::kSentinel)
      drop("it asks for a password of its own (NOAUTH): set store.sentinel_password_file");
    else if (reply.is_error("NOAUTH"))
      drop("it asks for a password (NOAUTH): set store.password_file");
    else if (reply.failed() && !reply.is_error("NOPERM"))
      drop(reply.text);
    else
      become_ready();
  });
}

// `answered` is called only with what the server itself said.
void Node::ask(std::vector<std::string> words, std::function<void(const Reply&)> answered) {
  transmit({.words = std::move(words),
            .deadline = deadline_in(kOwnCallTimeout),
            .done = [answered = std::move(answered)](const Reply& reply) {
              if (reply.kind <= Reply::Kind::kError) answered(reply);
            }});
}

// Some hosted services and ACLs refuse ROLE. There a demotion shows at the first write.
void Node::check_role(const Reply& reply) {
  tells_role_ = !reply.elements.empty();
  if (!tells_role_ || reply.elements.front().text == "master") return;
  if (reply.elements.front().text == "sentinel")
    drop("it is a Sentinel, so the URL should start with redis+sentinel://");
  else if (phase_ == Phase::kGreeting)
    drop(std::string(kIsReplica));
  else
    drain(kIsReplica);
}

void Node::become_ready() {
  phase_ = Phase::kReady;
  ready_at_ = deadline_in({});
  failure_.clear();
  --attempts_;  // this address works, so it comes first next time too
  for (Call& call : waiting_.take_all()) transmit(std::move(call));
}

void Node::transmit(Call call) {
  if (call.asking) ask({"ASKING"}, [](const Reply&) {});
  connection_->send(call.words);
  sent_.push(std::move(call));
}

void Node::receive(Reply reply) {
  const auto alive = shared_from_this();
  if (sent_.empty()) {
    drop(reply.failed() ? reply.text : "it sent a reply to no command");
    return;
  }
  ++replies_;
  Call call = sent_.pop();
  if (phase_ == Phase::kStalled && !sent_.holds_expired()) {
    phase_ = Phase::kReady;
    failure_.clear();
  }
  if (reply.is_error("READONLY")) drain(kIsReplica);
  if (reply.is_error("NOAUTH") && phase_ != Phase::kGreeting) drain("it now asks for a password");
  if (call.done) finished_(*this, std::move(call), std::move(reply));
  if (phase_ == Phase::kDraining && sent_.empty()) drop({});
}

void Node::drain(std::string_view why) {
  phase_ = Phase::kDraining;
  failure_ = described(why);
}

void Node::give_up_waiting(std::vector<Client::Replied> overdue) {
  const auto alive = shared_from_this();
  failure_ = described("not connected in time");
  const Reply reply = not_sent(failure_);
  for (auto& done : overdue) finished_(*this, {.done = std::move(done)}, reply);
}

void Node::stall(std::vector<Client::Replied> overdue) {
  const auto alive = shared_from_this();
  constexpr std::string_view kSilent = "it did not answer in time";
  if (phase_ == Phase::kReady) {
    phase_ = Phase::kStalled;
    failure_ = described(kSilent);
    drop_unless_answering();
  } else if (phase_ != Phase::kStalled) {
    drop(std::string(kSilent));
  }
  const Reply reply{.kind = Reply::Kind::kUnknown, .text = described(kSilent)};
  for (auto& done : overdue) finished_(*this, {.done = std::move(done)}, reply);
}

void Node::drop_unless_answering() {
  later(kLongestStall, [this, replies = replies_, since = ready_at_] {
    if (phase_ != Phase::kStalled || ready_at_ != since) return;
    if (replies_ == replies)
      drop({});
    else
      drop_unless_answering();
  });
}

// With no reason, the one that is known already stands.
void Node::drop(const std::string& why) {
  const auto alive = shared_from_this();
  const std::string reason = why.empty() ? failure_ : described(why);
  const bool had_lasted = phase_ != Phase::kGreeting && deadline_in({}) - ready_at_ > kHeartbeat;
  // A server may close a good connection and accept the next, so that alone is no outage.
  if (!had_lasted || phase_ != Phase::kReady) failure_ = reason;
  phase_ = Phase::kClosed;
  connection_.reset();
  later(backoff_.next(had_lasted), [this] { connect(); });

  std::vector<Call> unsent = waiting_.take_all();
  for (Call& call : sent_.take_all())
    finished_(*this, std::move(call), {.kind = Reply::Kind::kUnknown, .text = reason});
  for (Call& call : unsent) finished_(*this, std::move(call), not_sent(reason));
}

// Finds a silent partition or a demotion on a connection that nothing else is using.
void Node::beat() {
  later(kHeartbeat, [this] { beat(); });
  const bool was_quiet = std::exchange(replies_at_last_beat_, replies_) == replies_;
  if (!was_quiet || phase_ != Phase::kReady || !sent_.empty()) return;
  ++replies_at_last_beat_;
  if (tells_role_)
    ask({"ROLE"}, [this](const Reply& reply) { check_role(reply); });
  else
    ask({"PING"}, [](const Reply&) {});
}

void Node::later(Micros delay, std::function<void()> task) {
  loop_.after(delay, [weak = weak_from_this(), task = std::move(task)] {
    if (const auto alive = weak.lock()) task();
  });
}

std::string Node::described(std::string_view why) const {
  return fmt::format("{} at {}: {}", role_ == Role::kSentinel ? "Sentinel" : "Redis",
                     name_of(server_), printable(why));
}

}  // namespace headgate::redis
