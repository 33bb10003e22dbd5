#include "counters/memcached/memcached_counters.hpp"

#include <xxhash.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "base/random.hpp"
#include "counters/memcached/item_updater.hpp"

namespace headgate::memcached {
namespace {

// Calls `done` with the worst outcome, once it has been called `count` times itself.
RemoteCounters::Done when_all(std::size_t count, RemoteCounters::Done done) {
  struct Progress {
    std::size_t unanswered;
    RemoteCounters::Done done;
    RemoteOutcome worst = RemoteOutcome::kDone;
  };
  return [progress =
              std::make_shared<Progress>(Progress{count, std::move(done)})](RemoteOutcome outcome) {
    progress->worst = std::max(progress->worst, outcome);
    if (--progress->unanswered == 0) progress->done(progress->worst);
  };
}

class MemcachedCounters final : public RemoteCounters {
 public:
  MemcachedCounters(EventLoop& loop, SharedState& shared)
      : shared_(shared), updater_(loop, shared, shared.waiting) {}

  [[nodiscard]] bool is_partitioned() const override { return true; }
  // Seeded, so that no client can choose a subject that falls together with another.
  [[nodiscard]] std::uint32_t partition_of(std::string_view subject) const override {
    return static_cast<std::uint32_t>(XXH3_64bits_withSeed(subject.data(), subject.size(), seed_));
  }
  [[nodiscard]] bool is_down(std::string_view subject) const override {
    const std::size_t server = shared_.servers.server_of(shared_.keys.subject(subject));
    return !updater_.clients()[server].failure().empty();
  }
  Connection poll() override {
    for (const Client& client : updater_.clients())
      if (!client.failure().empty()) return {false, client.failure()};
    return {std::ranges::all_of(updater_.clients(), &Client::up)};
  }

  void charge(const ChargeRequest& request, TicketNumber ticket, Deadline deadline,
              Charged done) override {
    submit({.request = &request,
            .ticket = ticket,
            .marker_id = marker_of_idempotency_key(request.idempotency_key),
            .deadline = deadline,
            .done = std::move(done)},
           Verb::kCharge);
  }
  void forget_idempotency_key(const ChargeRequest& request, Deadline deadline) override {
    updater_.submit(request.charges.front().subject,
                    {.verb = Verb::kForgetMarker,
                     .marker_id = marker_of_idempotency_key(request.idempotency_key),
                     .deadline = deadline,
                     .done = [](RemoteOutcome, const ChargeResult&) {}});
  }
  void reset(const ChargeRequest& request, Deadline deadline, Done done) override {
    Operation operation = reporting_to(std::move(done), deadline);
    operation.request = &request;
    submit(std::move(operation), Verb::kReset);
  }
  void verify(std::string_view subject, Deadline deadline, Done done) override {
    updater_.submit(subject, reporting_to(std::move(done), deadline));
  }
  void write(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline, Done done) override;
  void find_settlement(const TicketNumber& ticket, Deadline deadline, Done done) override;

 private:
  using Verb = Operation::Verb;

  static Operation reporting_to(Done done, Deadline deadline) {
    Operation operation{.deadline = deadline};
    operation.done = [done = std::move(done)](RemoteOutcome outcome, const ChargeResult&) {
      done(outcome);
    };
    return operation;
  }
  void submit(Operation operation, Verb verb);
  void probe(Deadline deadline, Done done);
  void adjust(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline, Done done);

  SharedState& shared_;
  ItemUpdater updater_;
  std::uint64_t seed_ = random_u64();
};

void MemcachedCounters::submit(Operation operation, Verb verb) {
  operation.verb = verb;
  const std::vector<Charge>& charges = operation.request->charges;
  const std::string& subject = charges.front().subject;
  if (std::ranges::count(charges, subject, &Charge::subject) == std::ssize(charges))
    return updater_.submit(subject, std::move(operation));
  // One pair of subjects in four billion shares a partition by chance, and never twice.
  seed_ = random_u64();
  updater_.submit(subject, {.deadline = operation.deadline,
                            .done = [done = std::move(operation.done)](RemoteOutcome,
                                                                       const ChargeResult& none) {
                              done(RemoteOutcome::kNotRun, none);
                            }});
}

// A ticket may concern several items, so it is claimed first, under a key of its own.
void MemcachedCounters::write(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline,
                              Done done) {
  if (!write->ticket && write->adjustments.empty()) return probe(deadline, std::move(done));
  if (!write->ticket) return adjust(write, deadline, std::move(done));
  const std::string key = shared_.keys.ticket(*write->ticket);
  Commands commands;
  commands.add(key, write->id, life_until(write->expires_at, shared_.clock.now()));
  commands.get(key);
  updater_.send(shared_.servers.server_of(key), std::move(commands), deadline,
                [this, write, deadline, done = std::move(done)](const Response& response) {
                  if (response.replies.empty() || response.replies[1].kind != Reply::Kind::kValue)
                    return done(RemoteOutcome::kNotRun);
                  if (response.replies[1].text != write->id)
                    return done(RemoteOutcome::kSettledByAnother);
                  if (write->adjustments.empty()) return done(RemoteOutcome::kDone);
                  adjust(write, deadline, done);
                });
}

void MemcachedCounters::adjust(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline,
                               Done done) {
  std::ranges::stable_sort(write->adjustments, {}, &Adjustment::subject);
  std::vector<std::span<const Adjustment>> by_subject;
  for (std::span<const Adjustment> rest = write->adjustments; !rest.empty();) {
    const auto end = std::ranges::upper_bound(rest, rest.front().subject, {}, &Adjustment::subject);
    by_subject.emplace_back(rest.begin(), end);
    rest = {end, rest.end()};
  }
  const Done part_done = when_all(by_subject.size(), std::move(done));
  for (const std::span<const Adjustment> adjustments : by_subject) {
    updater_.submit(adjustments.front().subject,
                    {.verb = Verb::kAdjust,
                     .write = write.get(),
                     .adjustments = adjustments,
                     .marker_id = marker_of_write(write->id),
                     .deadline = deadline,
                     .done = [write, part_done](RemoteOutcome outcome, const ChargeResult&) {
                       part_done(outcome);
                     }});
  }
}

void MemcachedCounters::probe(Deadline deadline, Done done) {
  const Done server_done = when_all(updater_.clients().size(), std::move(done));
  for (std::size_t server = 0; server < updater_.clients().size(); ++server) {
    Commands commands;
    commands.set(shared_.keys.probe(), "", std::chrono::seconds(5));
    updater_.send(server, std::move(commands), deadline, [server_done](const Response& response) {
      const bool stored =
          !response.replies.empty() && response.replies[0].kind == Reply::Kind::kDone;
      server_done(stored ? RemoteOutcome::kDone : RemoteOutcome::kNotRun);
    });
  }
}

void MemcachedCounters::find_settlement(const TicketNumber& ticket, Deadline deadline, Done done) {
  const std::string key = shared_.keys.ticket(ticket);
  Commands commands;
  commands.get(key);
  updater_.send(shared_.servers.server_of(key), std::move(commands), deadline,
                [done = std::move(done)](const Response& response) {
                  if (response.replies.empty()) return done(RemoteOutcome::kNotRun);
                  const bool is_claimed = response.replies[0].kind == Reply::Kind::kValue;
                  done(is_claimed ? RemoteOutcome::kSettledByAnother : RemoteOutcome::kDone);
                });
}

}  // namespace

std::unique_ptr<RemoteCounters> connect(EventLoop& loop, SharedState& shared) {
  return std::make_unique<MemcachedCounters>(loop, shared);
}

}  // namespace headgate::memcached
