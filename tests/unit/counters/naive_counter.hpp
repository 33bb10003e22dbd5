#pragma once

#include <cstdint>
#include <vector>

#include "base/time.hpp"
#include "model/limit.hpp"

namespace headgate::test {

// The algorithms as the manual words them, sharing no code with the stores: a bucket is a
// level in 128 bits, the others keep every charge, and a wait is found by trying instants.
class NaiveCounter {
 public:
  [[nodiscard]] std::int64_t in_use(const Limit& limit, Instant at) const;
  [[nodiscard]] Micros wait_until(const Limit& limit, Instant now, std::int64_t level) const;

  // Returns a number for refund().
  std::size_t take(const Limit& limit, Instant now, std::int64_t amount);
  void refund(const Limit& limit, Instant now, std::size_t charge, std::int64_t amount);

 private:
  struct Taken {
    Instant at;
    std::int64_t amount = 0;
    Instant earned_back_at;  // buckets only
  };

  [[nodiscard]] __int128_t level(const Limit& limit, Instant at) const;
  void change_level(const Limit& limit, Instant now, std::int64_t units);
  [[nodiscard]] std::int64_t taken_between(Instant first, Instant end) const;

  std::vector<Taken> taken_;
  __int128_t level_ = 0;  // a unit is as many as the period has microseconds
  Instant level_at_;
  Instant full_at_;
};

}  // namespace headgate::test
