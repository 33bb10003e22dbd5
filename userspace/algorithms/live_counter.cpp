#include "algorithms/live_counter.hpp"

#include <algorithm>
#include <cstdlib>

#include "algorithms/window_end.hpp"

namespace headgate {
namespace {

struct Division {
  std::int64_t quotient;  // at most kLongestWait's count
  std::int64_t remainder;
};

// (left * right + addend) / divisor. Nothing is negative.
Division multiply_divide(std::int64_t left, std::int64_t right, std::int64_t addend,
                         std::int64_t divisor) {
  const __uint128_t product = static_cast<__uint128_t>(left) * right + addend;
  const __uint128_t quotient = product / static_cast<std::uint64_t>(divisor);
  if (quotient >= static_cast<std::uint64_t>(kLongestWait.count()))
    return {kLongestWait.count(), 0};
  return {static_cast<std::int64_t>(quotient),
          static_cast<std::int64_t>(product - quotient * divisor)};
}

Instant instant_of_receipt(std::int64_t receipt) { return Instant(Micros(receipt)); }

}  // namespace

LiveCounter::LiveCounter(const Limit& limit, Counter& counter, Instant now)
    : limit_(&limit), counter_(&counter), now_(now), state_{.at = now} {
  if (now >= counter.state.expires_at) {
    first_lease_ = counter.leases.size();
    return;
  }
  if (counter.state.at - now >= limit.period.length) pull_back();
  state_ = counter.state;
  state_.at = std::max(now, state_.at);
  switch (limit.algorithm) {
    case Algorithm::kTokenBucket:
    case Algorithm::kLeakyBucket:
      refill_bucket();
      break;
    case Algorithm::kFixedWindow:
      move_window();
      break;
    case Algorithm::kSlidingWindow:
      slide_window();
      break;
    case Algorithm::kSlidingLog:
    case Algorithm::kConcurrency:
      skip_ended_leases();
      break;
  }
}

// After a step back of the clock a counter's time stands still until the clock has caught up, so
// no time is earned twice. Moving it by whole periods keeps that pause under one period.
void LiveCounter::pull_back() {
  CounterState& stored = counter_->state;
  const Micros ahead = stored.at - now_;
  const Micros shift = ahead - ahead % limit_->period.length;
  stored.at -= shift;
  stored.expires_at -= shift;
  if (limit_->algorithm == Algorithm::kFixedWindow)
    stored.expires_at = window_end(*limit_, stored.at);
  for (Lease& lease : counter_->leases) lease.ends_at -= shift;
  counter_->changed = true;
}

// After a change of cycle, zone or period, the window in progress keeps its use until the next turn
// under the new rule. So the change refills nothing.
void LiveCounter::move_window() {
  if (state_.used == 0) return;
  const Instant end = window_end(*limit_, state_.at);
  if (end == state_.expires_at) return;
  counter_->state.expires_at = state_.expires_at = end;
  counter_->changed = true;
}

void LiveCounter::refill_bucket() {
  // Progress that was made under a longer period would count as many units.
  if (state_.carried >= limit_->period.length.count()) state_.carried = 0;
  const auto [earned, progress] =
      multiply_divide((state_.at - counter_->state.at).count(), limit_->count, state_.carried,
                      limit_->period.length.count());
  state_.carried = earned < state_.used ? progress : 0;
  state_.used -= std::min(earned, state_.used);
}

void LiveCounter::slide_window() {
  if (state_.at < window_end(*limit_, counter_->state.at)) return;
  state_.carried = state_.used;
  state_.used = 0;
}

void LiveCounter::skip_ended_leases() {
  const std::vector<Lease>& leases = counter_->leases;
  for (; first_lease_ < leases.size() && leases[first_lease_].ends_at <= state_.at; ++first_lease_)
    state_.used -= leases[first_lease_].amount;
}

std::int64_t LiveCounter::in_use() const {
  if (limit_->algorithm != Algorithm::kSlidingWindow || state_.carried == 0) return state_.used;
  const std::int64_t period = limit_->period.length.count();
  const Micros overlap = window_end(*limit_, state_.at) - state_.at;
  return state_.used +
         multiply_divide(state_.carried, overlap.count(), period - 1, period).quotient;
}

Micros LiveCounter::wait_until(std::int64_t level) const {
  if (in_use() <= level) return {};
  Micros wait = kLongestWait;
  switch (limit_->algorithm) {
    case Algorithm::kTokenBucket:
    case Algorithm::kLeakyBucket:
      if (limit_->count > 0) wait = time_to_drain(level);
      break;
    case Algorithm::kFixedWindow:
      break;
    case Algorithm::kSlidingWindow:
      wait = time_to_slide(level);
      break;
    case Algorithm::kSlidingLog:
    case Algorithm::kConcurrency:
      wait = time_for_leases_to_end(level);
      break;
  }
  return std::min(state_.at + wait, state_.expires_at) - now_;
}

Micros LiveCounter::time_to_drain(std::int64_t level) const {
  const std::int64_t period = limit_->period.length.count();
  const std::int64_t first_unit = period - state_.carried;
  return Micros(multiply_divide(state_.used - level - 1, period, first_unit + limit_->count - 1,
                                limit_->count)
                    .quotient);
}

Micros LiveCounter::time_to_slide(std::int64_t level) const {
  const Micros period = limit_->period.length;
  const Micros left = window_end(*limit_, state_.at) - state_.at;
  // How much of a window that holds `amount` may still overlap if it is to count as `allowed`.
  const auto overlap = [period](std::int64_t amount, std::int64_t allowed) {
    return Micros(multiply_divide(allowed, period.count(), 0, amount).quotient);
  };
  if (state_.used <= level) return left - overlap(state_.carried, level - state_.used);
  return left + period - overlap(state_.used, level);
}

Micros LiveCounter::time_for_leases_to_end(std::int64_t level) const {
  const std::vector<Lease>& leases = counter_->leases;
  std::int64_t used = state_.used;
  for (std::size_t index = first_lease_; level > 0 && index < leases.size(); ++index) {
    used -= leases[index].amount;
    if (used <= level) return leases[index].ends_at - state_.at;
  }
  return state_.expires_at - state_.at;
}

std::int64_t LiveCounter::take(std::int64_t amount) {
  amount = std::min(amount, kMaxUsed - state_.used);
  state_.used += amount;
  Instant receipt;
  switch (limit_->algorithm) {
    case Algorithm::kTokenBucket:
    case Algorithm::kLeakyBucket:
      write_bucket(amount);
      receipt = state_.expires_at;
      break;
    case Algorithm::kFixedWindow:
      write();
      receipt = state_.expires_at;
      break;
    case Algorithm::kSlidingWindow:
      write();
      receipt = window_end(*limit_, state_.at);
      break;
    case Algorithm::kSlidingLog:
    case Algorithm::kConcurrency:
      receipt = add_lease(amount);
      write();
      break;
  }
  return receipt.time_since_epoch().count();
}

void LiveCounter::refund(std::int64_t receipt, std::int64_t amount) {
  const Instant charged_until = instant_of_receipt(receipt);
  const auto lessen = [amount](std::int64_t& value) { value -= std::min(value, amount); };
  switch (limit_->algorithm) {
    case Algorithm::kTokenBucket:
    case Algorithm::kLeakyBucket: {
      // What has been earned back since the charge is not given a second time.
      if (state_.at >= charged_until) return;
      const std::int64_t period = limit_->period.length.count();
      const std::int64_t held =
          multiply_divide((charged_until - state_.at - Micros(1)).count(), limit_->count, 0, period)
              .quotient +
          1;
      const std::int64_t refunded = std::min({amount, held, state_.used});
      state_.used -= refunded;
      if (state_.used == 0) state_.carried = 0;
      write_bucket(-refunded);
      return;
    }
    case Algorithm::kFixedWindow:
      if (charged_until != state_.expires_at) return;
      lessen(state_.used);
      break;
    case Algorithm::kSlidingWindow: {
      const Instant end = window_end(*limit_, state_.at);
      if (charged_until != end && charged_until != end - limit_->period.length) return;
      lessen(charged_until == end ? state_.used : state_.carried);
      break;
    }
    case Algorithm::kSlidingLog:
    case Algorithm::kConcurrency:
      if (!shorten_lease(receipt, amount)) return;
      break;
  }
  write();
}

void LiveCounter::drop_ended_leases() {
  std::vector<Lease>& leases = counter_->leases;
  leases.erase(leases.begin(), leases.begin() + static_cast<std::ptrdiff_t>(first_lease_));
  first_lease_ = 0;
}

Instant LiveCounter::add_lease(std::int64_t amount) {
  drop_ended_leases();
  std::vector<Lease>& leases = counter_->leases;
  Instant ends_at = state_.at + limit_->period.length;
  if (!leases.empty() && leases.back().ends_at >= ends_at) {
    leases.back().amount += amount;
    return leases.back().ends_at;
  }
  if (std::ssize(leases) >= kExactLeases) {
    const Micros grain = limit_->period.length / kExactLeases + Micros(1);
    ends_at += grain - Micros(1) - (ends_at.time_since_epoch() - Micros(1)) % grain;
  }
  leases.push_back({ends_at, amount});
  return ends_at;
}

bool LiveCounter::shorten_lease(std::int64_t receipt, std::int64_t amount) {
  const Instant ends_at = instant_of_receipt(std::abs(receipt));
  std::vector<Lease>& leases = counter_->leases;
  const auto lease = std::ranges::lower_bound(leases, ends_at, {}, &Lease::ends_at);
  if (lease == leases.end() || (receipt >= 0 && lease->ends_at != ends_at) ||
      lease - leases.begin() < static_cast<std::ptrdiff_t>(first_lease_))
    return false;
  amount = std::min(amount, lease->amount);
  state_.used -= amount;
  lease->amount -= amount;
  if (lease->amount == 0) leases.erase(lease);
  drop_ended_leases();
  return true;
}

Instant LiveCounter::empty_at() const {
  if (!state_.has_use()) return {};
  switch (limit_->algorithm) {
    case Algorithm::kTokenBucket:
    case Algorithm::kLeakyBucket:
      return state_.at + time_to_drain(0);
    case Algorithm::kFixedWindow:
      return window_end(*limit_, state_.at);
    case Algorithm::kSlidingWindow:
      return window_end(*limit_, state_.at) + (state_.used > 0 ? limit_->period.length : Micros());
    case Algorithm::kSlidingLog:
    case Algorithm::kConcurrency:
      break;
  }
  return counter_->leases.empty() ? Instant() : counter_->leases.back().ends_at;
}

void LiveCounter::write() {
  state_.expires_at = empty_at();
  counter_->state = state_;
  counter_->changed = true;
}

// Use beyond the burst may stem from a far larger limit. It keeps the end that it had, or working
// it off at this rate could take years.
void LiveCounter::write_bucket(std::int64_t change) {
  const Instant earlier_end = state_.expires_at;
  write();
  if (state_.used - change <= capacity_of(*limit_)) return;
  const Micros added(multiply_divide(std::max<std::int64_t>(change, 0),
                                     limit_->period.length.count(), limit_->count - 1,
                                     limit_->count)
                         .quotient);
  counter_->state.expires_at = state_.expires_at = std::min(state_.expires_at, earlier_end + added);
}

}  // namespace headgate
