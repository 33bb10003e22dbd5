#include "webhooks/webhooks.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/random.hpp"

namespace headgate {
namespace {

constexpr std::int64_t kEventsInRound = 256;
constexpr std::int64_t kDeliveriesInBatch = 64;
// Then it is better sent by each host that has found it than by none.
constexpr Micros kLongestWaitForRedis = std::chrono::minutes(5);

// Exponential, from a second to an hour, with up to a quarter of jitter.
Micros backoff_after(std::int64_t failures) {
  const Micros delay = std::min<Micros>(
      std::chrono::seconds(std::int64_t{1} << std::min<std::int64_t>(failures, 12)),
      std::chrono::hours(1));
  return delay + Micros(static_cast<std::int64_t>(random_u64() % (delay.count() / 4)));
}

}  // namespace

Webhooks::Webhooks(const std::filesystem::path& folder, const ActivePolicy& policy, FleetLink fleet,
                   Clock clock)
    : policy_(policy),
      fleet_(std::move(fleet)),
      clock_(std::move(clock)),
      queue_(folder),
      claimant_(std::to_string(random_u64())) {}

void Webhooks::start() {
  thread_.loop().every(std::chrono::milliseconds(200), [this] { work(); });
  thread_.start();
}

void Webhooks::stop() {
  thread_.stop();
  stopping_.request_stop();
  try {
    save_published(clock_());
    for (auto& [name, endpoint] : endpoints_) {
      if (endpoint.outcomes.valid()) collect(endpoint, clock_());
    }
  } catch (const std::exception& error) {
    spdlog::warn("cannot save the queue of webhooks: {}", error.what());
  }
}

bool Webhooks::wants(WebhookTopic topic) const {
  const PolicyPtr policy = policy_.get();
  return std::ranges::any_of(
      policy->webhooks, [topic](const WebhookPolicy& webhook) { return webhook.wants(topic); });
}

bool Webhooks::publish(WebhookEvent event) {
  const std::scoped_lock lock(mutex_);
  auto& waiting = published_.at(static_cast<std::size_t>(event.topic));
  if (std::ssize(waiting) >= WebhookQueue::kMaxWaitingOfTopic) {
    ++health_.dropped;
    return false;
  }
  waiting.push_back(std::move(event));
  return true;
}

WebhooksHealth Webhooks::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

void Webhooks::work() {
  const PolicyPtr policy = policy_.get();
  const Instant now = clock_();
  const bool sweep_is_due = std::chrono::abs(now - swept_at_) >= std::chrono::minutes(1);
  if (policy->webhooks.empty() && endpoints_.empty() && !sweep_is_due) return;
  std::vector<std::string> names;
  for (const WebhookPolicy& webhook : policy->webhooks) {
    names.push_back(webhook_digest(webhook.url));
    endpoints_[names.back()].position = names.size();
  }
  std::vector<std::string> failures;
  std::uint64_t dropped = 0;
  std::optional<std::int64_t> waiting;
  try {
    for (auto& [name, endpoint] : endpoints_) {
      if (endpoint.outcomes.valid() &&
          endpoint.outcomes.wait_for(Micros(0)) == std::future_status::ready)
        collect(endpoint, now);
    }
    std::erase_if(endpoints_, [&](const auto& entry) {
      return !entry.second.outcomes.valid() && std::ranges::count(names, entry.first) == 0;
    });
    if (sweep_is_due) {
      swept_at_ = now;
      dropped = queue_.sweep(names, now);
    }
    save_published(now);
    distribute(*policy, now);
    for (std::size_t index = 0; index < names.size(); ++index)
      send_due(policy->webhooks[index], names[index], now);
    waiting = queue_.size();
    failure_.clear();
  } catch (const std::exception& error) {
    if (failure_.empty()) spdlog::warn("webhooks are held up: {}", error.what());
    failure_ = error.what();
    failures.push_back("webhooks are held up: " + failure_);
  }
  for (const auto& [name, endpoint] : endpoints_) {
    if (!endpoint.failure.empty())
      failures.push_back(fmt::format("webhook {} fails: {}", endpoint.position, endpoint.failure));
  }
  const std::scoped_lock lock(mutex_);
  health_.failures = std::move(failures);
  health_.dropped += dropped;
  health_.waiting = waiting.value_or(health_.waiting);
}

void Webhooks::save_published(Instant now) {
  for (auto& waiting : published_) {
    std::unique_lock lock(mutex_);
    std::vector<WebhookEvent> events = std::exchange(waiting, {});
    lock.unlock();
    try {
      const std::uint64_t dropped = queue_.add(events, now);
      lock.lock();
      health_.dropped += dropped;
    } catch (const sqlite::Error&) {
      for (WebhookEvent& event : events) publish(std::move(event));
      throw;
    }
  }
}

// Whether this host is the one to send it. Nothing if that cannot be told yet. A claim names its
// host, so it can be made again when its answer is lost.
std::optional<bool> Webhooks::claim(const Delivery& delivery, const Policy& policy,
                                    Instant now) const {
  static const redis::Script script(
      "redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', ARGV[2]) return redis.call('GET', KEYS[1])");
  if (fleet_.redis == nullptr) return true;
  if (fleet_.why_unusable().empty()) {
    // It outlasts a host that is late with its claim.
    const Micros lasts = std::max(delivery.same_until - now, kLongestWaitForRedis);
    const redis::Reply reply = fleet_.redis->run(
        script, {fmt::format("{}:1:w:{}", policy.store.prefix, delivery.key)},
        {claimant_, std::to_string(ceil_seconds(lasts))}, std::chrono::seconds(2));
    if (!reply.failed()) return reply.text == claimant_;
  }
  // A flood may be the very reason that Redis is out of reach.
  if (delivery.topic == WebhookTopic::kFlood || now - delivery.at >= kLongestWaitForRedis)
    return true;
  return std::nullopt;
}

void Webhooks::distribute(const Policy& policy, Instant now) {
  std::vector<std::pair<Delivery, bool>> decided;
  for (Delivery& delivery : queue_.due("", now, kEventsInRound)) {
    const auto is_ours = claim(delivery, policy, now);
    if (is_ours) {
      decided.emplace_back(std::move(delivery), *is_ours);
    } else if (fleet_.why_unusable().empty()) {
      break;  // each further claim would wait as long
    }
  }
  if (decided.empty()) return;
  std::uint64_t dropped = 0;
  sqlite::Transaction transaction = queue_.begin();
  for (const WebhookPolicy& webhook : policy.webhooks) {
    const std::string name = webhook_digest(webhook.url);
    std::map<WebhookTopic, std::int64_t> room;
    for (const auto& [delivery, is_ours] : decided) {
      if (!is_ours || !webhook.wants(delivery.topic)) continue;
      if (!room.contains(delivery.topic))
        room[delivery.topic] = queue_.room_for(name, delivery.topic);
      if (room[delivery.topic]-- > 0) {
        queue_.copy_to(delivery, name);
      } else {
        ++dropped;
      }
    }
  }
  for (const auto& [delivery, is_ours] : decided) queue_.remove(delivery);
  transaction.commit();
  const std::scoped_lock lock(mutex_);
  health_.dropped += dropped;
}

void Webhooks::send_due(const WebhookPolicy& webhook, const std::string& name, Instant now) {
  Endpoint& endpoint = endpoints_.at(name);
  if (endpoint.outcomes.valid() || now < endpoint.paused_until) return;
  endpoint.batch = queue_.due(name, now, kDeliveriesInBatch);
  if (endpoint.batch.empty()) return;
  endpoint.outcomes = std::async(
      std::launch::async, [webhook, &batch = endpoint.batch, stop = stopping_.get_token()] {
        std::vector<WebhookOutcome> outcomes;
        for (const Delivery& delivery : batch) {
          if (stop.stop_requested()) break;
          outcomes.push_back(post_webhook(webhook, delivery.id, delivery.body, stop));
          if (!outcomes.back().answered) break;
        }
        return outcomes;
      });
}

void Webhooks::collect(Endpoint& endpoint, Instant now) {
  constexpr std::int64_t kMostSilences = 6;  // about a minute between attempts
  const std::vector<WebhookOutcome> outcomes = endpoint.outcomes.get();
  std::uint64_t failed = 0;
  sqlite::Transaction transaction = queue_.begin();
  for (std::size_t index = 0; index < outcomes.size(); ++index) {
    const Delivery& delivery = endpoint.batch[index];
    const auto& [failure, answered] = outcomes[index];
    if (failure.empty()) {
      queue_.remove(delivery);
    } else {
      ++failed;
      queue_.retry_at(delivery, now + backoff_after(delivery.attempts));
      if (endpoint.failure.empty() && !stopping_.stop_requested())
        spdlog::warn("webhook {} fails, and will be retried: {}", endpoint.position, failure);
    }
    endpoint.failure = failure;
    if (!answered) endpoint.paused_until = now + backoff_after(endpoint.silences);
    endpoint.silences = answered ? 0 : std::min(endpoint.silences + 1, kMostSilences);
  }
  transaction.commit();
  const std::scoped_lock lock(mutex_);
  health_.failed += failed;
  health_.delivered += outcomes.size() - failed;
}

}  // namespace headgate
