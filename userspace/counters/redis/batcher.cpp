#include "counters/redis/batcher.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace headgate {
namespace {

// The longest that operations are batched while an earlier call is unanswered.
constexpr Micros kLongestHold = std::chrono::milliseconds(1);
// One that fills, and one that is on its way.
constexpr std::size_t kMostSpareBatches = 2;

}  // namespace

Batcher::Batcher(EventLoop& loop, RedisState& shared)
    : loop_(loop), shared_(shared), client_(loop, *shared.fallback.policy.redis) {}

void Batcher::submit(std::uint16_t slot, RedisOperation operation, Deadline deadline) {
  std::shared_ptr<Batch>& batch = waiting_[slot];
  if (!batch) batch = new_batch();
  ++submitted_;
  batch->call.add(std::move(operation), shared_.keys);
  batch->deadline = std::min(batch->deadline, deadline);
  if (batch->call.full()) {
    send(waiting_.extract(slot).mapped());
  } else if (in_flight_ == 0 || shared_.keys.clustered()) {
    // A cluster's subjects seldom share a slot, so waiting would gain little.
    flush_after_turn();
  } else {
    flush_soon();
  }
}

void Batcher::flush_after_turn() {
  if (std::exchange(flush_posted_, true)) return;
  loop_.post([weak = std::weak_ptr(self_), submitted = submitted_] {
    if (const auto self = weak.lock()) (*self)->end_turn(submitted);
  });
}

// While each turn brings more operations, the batch waits for another: a call costs Redis as much
// as several operations do. A full batch and the timer bound the wait.
void Batcher::end_turn(std::uint64_t submitted_before) {
  flush_posted_ = false;
  if (submitted_ == submitted_before || shared_.keys.clustered()) {
    flush();
    return;
  }
  flush_soon();
  flush_after_turn();
}

void Batcher::flush_soon() {
  if (std::exchange(flush_timed_, true)) return;
  loop_.after(std::min(kLongestHold, shared_.fallback.policy.timeout / 8),
              [weak = std::weak_ptr(self_), flushes = flushes_] {
                const auto self = weak.lock();
                if (self && (*self)->flushes_ == flushes) (*self)->flush();
              });
}

void Batcher::flush() {
  ++flushes_;
  flush_timed_ = false;
  for (auto& [slot, batch] : std::exchange(waiting_, {})) send(batch);
}

void Batcher::send(const std::shared_ptr<Batch>& batch) {
  ++in_flight_;
  ScriptCall& call = batch->call;
  const auto left = std::chrono::floor<Micros>(batch->deadline - std::chrono::steady_clock::now());
  auto replied = [weak = std::weak_ptr(self_), batch](const redis::Reply& reply) {
    if (const auto self = weak.lock()) (*self)->receive(*batch, reply);
    if (const auto self = weak.lock()) (*self)->recycle(batch);
  };
  if (shared_.fallback.health.suspended()) {
    loop_.post([weak = std::weak_ptr(self_), batch] {
      const auto self = weak.lock();
      if (!self) return;
      (*self)->end_call();
      batch->call.fail(RemoteOutcome::kNotRun);
    });
    return;
  }
  if (left <= Micros()) {
    loop_.post([replied = std::move(replied)] {
      replied({.kind = redis::Reply::Kind::kNotSent,
               .text = "store.timeout passed before Redis could be asked"});
    });
    return;
  }
  client_.run(ScriptCall::script(), call.take_keys(), call.take_arguments(shared_), left,
              std::move(replied));
}

std::shared_ptr<Batcher::Batch> Batcher::new_batch() {
  if (spare_.empty()) return std::make_shared<Batch>();
  std::shared_ptr<Batch> batch = std::move(spare_.back());
  spare_.pop_back();
  return batch;
}

void Batcher::recycle(const std::shared_ptr<Batch>& batch) {
  if (spare_.size() == kMostSpareBatches) return;
  batch->call.clear();
  batch->deadline = Deadline::max();
  spare_.push_back(batch);
}

void Batcher::end_call() {
  if (--in_flight_ == 0 && !waiting_.empty()) flush_after_turn();
}

void Batcher::receive(Batch& batch, const redis::Reply& reply) {
  end_call();
  const bool is_cluster_url =
      shared_.fallback.policy.redis->topology == RedisPolicy::Topology::kCluster;
  if (reply.kind == redis::Reply::Kind::kError && !is_cluster_url &&
      reply.text.find("CROSSSLOT") != std::string::npos) {
    if (shared_.keys.keep_to_slots())
      spdlog::info("Redis is a cluster of one node, so each call keeps to one slot");
    batch.call.fail(RemoteOutcome::kRepartitioned);
    return;
  }
  if (reply.failed()) {
    shared_.fallback.health.note_failure(reply.failure());
    batch.call.fail(reply.kind == redis::Reply::Kind::kUnknown ? RemoteOutcome::kUnknown
                                                               : RemoteOutcome::kNotRun);
    return;
  }
  try {
    batch.call.replay(reply, shared_);
  } catch (const std::runtime_error& error) {
    shared_.fallback.health.note_failure(error.what());
    batch.call.fail(RemoteOutcome::kUnknown);
    return;
  }
  batch.call.finish();
}

}  // namespace headgate
