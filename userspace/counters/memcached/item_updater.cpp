#include "counters/memcached/item_updater.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "counters/packing.hpp"

namespace headgate::memcached {
namespace {

constexpr std::size_t kMaxOperationsPerWrite = 512;
// A host that is farther from Memcached than another would never win an item that both write all
// the time. After this many conflicts it takes the item's lease, and the others let it go first.
// The lease only orders the hosts: the compare-and-swap alone keeps the counts exact.
constexpr unsigned kConflictsPerLease = 2;
constexpr Micros kLongestYield = std::chrono::milliseconds(20);
constexpr Micros kYieldStep = std::chrono::microseconds(100);

void post_answer(EventLoop& loop, Operation& operation, RemoteOutcome outcome) {
  loop.post([alive = std::move(operation.loop), done = std::move(operation.done),
             result = std::move(operation.result), outcome] {
    if (!alive.expired()) done(outcome, result);
  });
}

}  // namespace

ItemUpdater::ItemUpdater(EventLoop& loop, SharedState& shared, WaitingOperations& waiting)
    : loop_(loop), shared_(shared), waiting_(waiting) {
  for (const HostPort& server : shared.fallback.policy.memcached) {
    clients_.emplace_back(loop, server, [&shared, index = clients_.size()](Instant time) {
      shared.clock.observe(index, time);
    });
  }
}

// The operations of other threads must not wait for this one.
ItemUpdater::~ItemUpdater() {
  self_.reset();
  for (Served& job : jobs_) {
    do {
      for (Operation& operation : std::exchange(job.batch, {}))
        answer(operation, RemoteOutcome::kUnknown);
      waiting_.fill(job.subject, job.batch, kMaxOperationsPerWrite);
    } while (!job.batch.empty());
  }
}

void ItemUpdater::submit(std::string_view subject, Operation operation) {
  operation.loop = self_;
  std::string name(subject);
  if (!waiting_.add(name, std::move(operation))) return;
  std::string key = shared_.keys.subject(subject);
  const std::size_t server = shared_.servers.server_of(key);
  const auto job = jobs_.insert(jobs_.end(), Served{std::move(name), std::move(key), server});
  // After this turn of the loop, which may bring more for the same item.
  later({}, [this, job] { read(job); });
}

void ItemUpdater::send(std::size_t server, Commands commands, Deadline deadline,
                       Client::Answered done) {
  if (shared_.fallback.health.suspended())
    return later({}, [done = std::move(done)] { done({Response::Outcome::kNotSent}); });
  auto answered = [this, server, done = std::move(done)](Response response) {
    if (response.outcome != Response::Outcome::kAnswered)
      shared_.fallback.health.note_failure(response.failure);
    for (const Reply& reply : response.replies) {
      if (reply.kind == Reply::Kind::kServerError)
        shared_.fallback.health.note_failure(clients_[server].described(reply.text));
    }
    done(std::move(response));
  };
  clients_[server].send(std::move(commands), deadline, std::move(answered));
}

void ItemUpdater::read(Job job, bool takes_lease) {
  waiting_.fill(job->subject, job->batch, kMaxOperationsPerWrite);
  if (job->batch.empty()) {
    jobs_.erase(job);
    return;
  }
  job->deadline = std::ranges::min_element(job->batch, {}, &Operation::deadline)->deadline;
  Commands commands;
  if (takes_lease) commands.invalidate(job->key);
  commands.get(job->key);
  for (const Operation& operation : job->batch)
    if (operation.marker_id != 0) commands.get(shared_.keys.marker(job->key, operation.marker_id));
  send(job->server, std::move(commands), job->deadline,
       [this, job, takes_lease](const Response& response) {
         if (response.outcome != Response::Outcome::kAnswered ||
             std::ranges::count(response.replies, Reply::Kind::kServerError, &Reply::kind) > 0)
           return finish(job, RemoteOutcome::kNotRun);
         change(job, std::span(response.replies).subspan(takes_lease ? 1 : 0));
       });
}

// The replies are the item, and then the markers.
void ItemUpdater::change(Job job, std::span<const Reply> replies) {
  const Reply& item = replies.front();
  Transaction& transaction = job->transaction.emplace(shared_.fallback, job->subject, item.text);
  for (const Reply& copy : replies.subspan(1)) transaction.add_marker_copy(copy.text);
  for (Operation& operation : job->batch) transaction.apply(operation);
  // Only a write ends a lease.
  if (!transaction.changed() && !item.won_lease) return finish(job, RemoteOutcome::kDone);
  if (item.leased_to_another) {
    if (!job->yields_until)
      job->yields_until = deadline_in(std::min(kLongestYield, shared_.fallback.policy.timeout / 4));
    if (deadline_in({}) < *job->yields_until) return later(kYieldStep, [this, job] { read(job); });
  }
  job->yields_until.reset();
  write(job, item);
}

void ItemUpdater::write(Job job, const Reply& item) {
  const Instant now = job->transaction->now();
  const Transaction::Update update = job->transaction->update();
  Commands commands;
  for (const Marker& marker : update.moved_out) {
    const auto store = marker.replaces ? &Commands::set : &Commands::add;
    (commands.*store)(shared_.keys.marker(job->key, marker.id), pack_marker(marker),
                      life_until(marker.expires_at, now));
  }
  if (item.kind == Reply::Kind::kValue)
    commands.compare_and_swap(job->key, update.value, life_until(update.expires_at, now), item.cas);
  else
    commands.add(job->key, update.value, life_until(update.expires_at, now));
  send(job->server, std::move(commands), job->deadline, [this, job](const Response& response) {
    if (response.outcome == Response::Outcome::kUnknown)
      return finish(job, RemoteOutcome::kUnknown);
    if (response.replies.empty() || response.replies.back().kind == Reply::Kind::kServerError)
      return finish(job, RemoteOutcome::kNotRun);
    if (response.replies.back().kind == Reply::Kind::kDone)
      return finish(job, RemoteOutcome::kDone);
    read(job, ++job->conflicts % kConflictsPerLease == 0);
  });
  if (update.enters_index) add_to_index(*job);
}

// After the item, so that a scan never takes the name for that of an ended one. A failure is no
// outage: the next scan of a host that knows the subject makes up for it.
void ItemUpdater::add_to_index(const Served& job) {
  if (shared_.fallback.health.suspended()) return;
  const std::string key = shared_.keys.index_page(Keys::index_page_of(job.subject));
  std::string entry;
  pack_string(entry, job.subject);
  Commands commands;
  commands.add(key, "", Commands::kNoExpiry);
  commands.append(key, entry);
  clients_[job.server].send(std::move(commands), job.deadline, [](const Response&) {});
}

void ItemUpdater::finish(Job job, RemoteOutcome outcome) {
  if (outcome == RemoteOutcome::kDone) job->transaction->commit();
  job->transaction.reset();
  job->conflicts = 0;
  job->yields_until.reset();
  for (Operation& operation : job->batch) answer(operation, outcome);
  job->batch.clear();
  read(job);
}

void ItemUpdater::answer(Operation& operation, RemoteOutcome outcome) {
  const auto loop = operation.loop.lock();
  if (!loop) return;
  if (loop == self_)
    operation.done(outcome, operation.result);
  else
    post_answer(**loop, operation, outcome);
}

void ItemUpdater::later(Micros delay, std::function<void()> task) {
  auto guarded = [alive = std::weak_ptr(self_), task = std::move(task)] {
    if (!alive.expired()) task();
  };
  delay == Micros() ? loop_.post(std::move(guarded)) : loop_.after(delay, std::move(guarded));
}

}  // namespace headgate::memcached
