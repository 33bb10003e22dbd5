#include "config/quantities.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "model/limit.hpp"
#include "net/address.hpp"

namespace headgate {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// `words` is separated by spaces.
bool is_one_of(std::string_view word, std::string_view words) {
  return !word.empty() &&
         fmt::format(" {} ", words).find(fmt::format(" {} ", lowercase(word))) != std::string::npos;
}

// digits / scale, kept exact.
struct Decimal {
  Uint128 digits = 0;
  Uint128 scale = 1;
};

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(trim(text)) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }

  std::optional<Decimal> number() {
    if (done() || !is_digit(rest_.front())) return std::nullopt;
    Decimal number;
    take_digits(number);
    // "0,500" is a half where the comma is the decimal mark, and five hundred nowhere.
    while (number.digits != 0 && at_thousands_separator()) {
      rest_.remove_prefix(1);
      take_digits(number);
    }
    if (rest_.size() > 1 && rest_[0] == '.' && is_digit(rest_[1])) {
      rest_.remove_prefix(1);
      const std::size_t places = take_digits(number);
      if (places > 9) return std::nullopt;
      for (std::size_t i = 0; i < places; ++i) number.scale *= 10;
    }
    rest_ = trim(rest_);
    return number;
  }

  std::string_view word() {
    const auto length = std::ranges::find_if_not(rest_, is_letter) - rest_.begin();
    const std::string_view word = rest_.substr(0, length);
    rest_ = trim(rest_.substr(length));
    return word;
  }

  // Takes "/" or a word that means the same.
  bool per() {
    if (rest_.starts_with('/')) {
      rest_ = trim(rest_.substr(1));
      return true;
    }
    Cursor ahead = *this;
    if (!is_one_of(ahead.word(), "per every a an in")) return false;
    *this = ahead;
    return true;
  }

 private:
  [[nodiscard]] bool at_thousands_separator() const {
    return rest_.size() >= 4 && std::string_view(",_' ").find(rest_[0]) != std::string_view::npos &&
           std::ranges::find_if_not(rest_.substr(1), is_digit) == rest_.begin() + 4;
  }

  // Saturates far above every bound, and low enough that any unit can still multiply it.
  std::size_t take_digits(Decimal& number) {
    constexpr Uint128 kCeiling = Uint128{1} << 80;
    std::size_t taken = 0;
    for (; !done() && is_digit(rest_.front()); ++taken) {
      number.digits = std::min(kCeiling, number.digits * 10 + (rest_.front() - '0'));
      rest_.remove_prefix(1);
    }
    return taken;
  }

  std::string_view rest_;
};

struct TimeUnit {
  std::string_view spellings;
  Micros length;
  Rate::Calendar calendar = Rate::Calendar::kNone;
};

constexpr std::array<TimeUnit, 8> kTimeUnits{{
    {"ms msec msecs millisecond milliseconds", std::chrono::milliseconds(1)},
    {"s sec secs second seconds", std::chrono::seconds(1)},
    {"m min mins minute minutes", std::chrono::minutes(1)},
    {"h hr hrs hour hours", std::chrono::hours(1)},
    {"d day days", std::chrono::days(1), Rate::Calendar::kDay},
    {"w wk week weeks", std::chrono::days(7)},
    {"mo month months", std::chrono::days(30), Rate::Calendar::kMonth},
    {"y yr year years", std::chrono::days(365)},
}};

constexpr Micros kMaxDuration = std::chrono::days(3660);

struct Span {
  Uint128 micros = 0;
  Rate::Calendar calendar = Rate::Calendar::kNone;
};

// Takes all that is left. A period may be a unit alone.
std::optional<Span> take_span(Cursor& cursor, bool is_period, std::string_view text) {
  Span span;
  bool first = true;
  do {
    std::optional<Decimal> number = cursor.number();
    const std::string_view word = cursor.word();
    if (!number && is_period && first && cursor.done()) number = Decimal{.digits = 1};
    const auto* unit = std::ranges::find_if(
        kTimeUnits, [&](const TimeUnit& known) { return is_one_of(word, known.spellings); });
    if (!number || unit == kTimeUnits.end()) return std::nullopt;
    if (word == "M") {
      throw InputError(fmt::format("\"M\" in {} could mean minutes or months", quote(text)),
                       R"(write "min" or "month")");
    }
    span.micros = std::min(span.micros + number->digits * unit->length.count() / number->scale,
                           Uint128{1} << 62);
    span.calendar =
        first && number->digits == number->scale ? unit->calendar : Rate::Calendar::kNone;
    first = false;
  } while (!cursor.done());
  return span;
}

// Takes k, M, G or T from the front of a unit; with an i, as a power of 1024.
Uint128 take_multiplier(std::string_view& unit) {
  if (unit.empty()) return 1;
  const std::size_t power = std::string_view("kmgt").find(lowercase(unit.substr(0, 1)));
  if (power == std::string_view::npos) return 1;
  const bool binary = equal_ignoring_case(unit.substr(1, 1), "i");
  unit.remove_prefix(binary ? 2 : 1);
  Uint128 multiplier = 1;
  for (std::size_t i = 0; i <= power; ++i) multiplier *= binary ? 1024 : 1000;
  return multiplier;
}

// A point with no multiplier is refused even in "1.000", which is a thousand in many countries.
std::int64_t whole_amount(const Decimal& number, Uint128 multiplier, std::string_view text,
                          const std::string& fraction_hint, Uint128 max = kMaxAmount) {
  const Uint128 product = number.digits * multiplier;
  if (product / number.scale > max)
    throw InputError(fmt::format("{} is too large", quote(text)), "the most is 1,000,000,000,000");
  if ((number.scale != 1 && multiplier == 1) || (multiplier % 1024 != 0 && product % number.scale))
    throw InputError(fmt::format("{} needs a whole number", quote(text)), fraction_hint);
  return static_cast<std::int64_t>(product / number.scale);
}

struct RateUnit {
  Rate::Of of = Rate::Of::kUnstated;
  Uint128 multiplier = 1;
  bool bits = false;
  bool per_second = false;
};

std::optional<RateUnit> rate_unit(std::string_view word, std::string_view text) {
  RateUnit unit{.multiplier = take_multiplier(word)};
  if (is_one_of(word, "pps rps bps")) {
    unit.per_second = true;
    word = word.substr(0, 1);
  }
  if (word == "b" && !unit.per_second) {
    throw InputError(fmt::format("rate {} could mean bits or bytes", quote(text)),
                     R"(write "bit" or "B", as in "50Mbit/s" or "50MB/s")");
  }
  unit.bits = word == "b" || is_one_of(word, "bit bits");
  if (unit.bits || is_one_of(word, "b byte bytes")) {
    unit.of = Rate::Of::kBytes;
  } else if (is_one_of(word, "p pkt pkts packet packets")) {
    unit.of = Rate::Of::kPackets;
  } else if (is_one_of(word, "r req reqs request requests")) {
    unit.of = Rate::Of::kRequests;
  } else if (!word.empty()) {
    return std::nullopt;
  }
  return unit;
}

}  // namespace

Micros parse_duration_or_zero(std::string_view text) {
  if (text == "0") return {};
  Cursor cursor(text);
  const std::optional<Span> span = take_span(cursor, false, text);
  if (!span) {
    throw InputError(fmt::format("{} is not a duration", quote(text)),
                     R"(write a number and a unit, such as "50ms", "30s", "10min", "1h" or "7d")");
  }
  if (span->micros > static_cast<Uint128>(kMaxDuration.count()))
    throw InputError(fmt::format("duration {} is longer than ten years", quote(text)));
  return Micros(static_cast<std::int64_t>(span->micros));
}

Micros parse_duration(std::string_view text) {
  const Micros span = parse_duration_or_zero(text);
  if (span == Micros()) throw InputError(fmt::format("duration {} is zero", quote(text)));
  return span;
}

std::int64_t parse_count(std::string_view text) {
  Cursor cursor(text);
  const std::optional<Decimal> number = cursor.number();
  std::string_view unit = cursor.word();
  const Uint128 multiplier = take_multiplier(unit);
  if (!number || !unit.empty() || !cursor.done())
    throw InputError(fmt::format("{} is not a whole number of 0 or more", quote(text)));
  return whole_amount(*number, multiplier, text, "write it without a point");
}

std::int64_t parse_size_bytes(std::string_view text) {
  Cursor cursor(text);
  const std::optional<Decimal> number = cursor.number();
  std::string_view unit = cursor.word();
  const Uint128 multiplier = take_multiplier(unit);
  const bool has_unit = is_one_of(unit, "b byte bytes") || (unit.empty() && multiplier != 1);
  if (!number || !has_unit || !cursor.done()) {
    throw InputError(fmt::format("{} is not a size", quote(text)),
                     R"(write a number and a unit, such as "1500B", "64kB", "256MB" or "1GiB")");
  }
  return whole_amount(*number, multiplier, text, "write a whole number of bytes");
}

Rate parse_rate(std::string_view text) {
  const auto unreadable = [&] {
    return InputError(fmt::format("{} is not a rate", quote(text)),
                      R"(write a count and a period, such as "10/s", "100/15min" or "1000/day")");
  };
  Cursor cursor(text);
  const std::optional<Decimal> number = cursor.number();
  bool has_period = cursor.per();
  const std::optional<RateUnit> unit = has_period ? RateUnit{} : rate_unit(cursor.word(), text);
  if (!number || !unit) throw unreadable();
  has_period = has_period || cursor.per();
  if (!has_period && !unit->per_second && cursor.done()) {
    throw InputError(fmt::format("rate {} has no period", quote(text)),
                     fmt::format("write {} or {}", quote(std::string(trim(text)) + "/s"),
                                 quote(std::string(trim(text)) + "/min")));
  }
  if (has_period == unit->per_second) throw unreadable();
  const std::optional<Span> span =
      has_period ? take_span(cursor, true, text) : Span{.micros = 1'000'000};
  if (!span || !cursor.done()) throw unreadable();
  if (span->micros < 1000 || span->micros > static_cast<Uint128>(kMaxPeriod.count())) {
    throw InputError(fmt::format("the period of {} is out of range", quote(text)),
                     "a period is from 1ms to 366 days");
  }
  std::int64_t count = whole_amount(*number, unit->multiplier, text,
                                    R"(lengthen the period instead: "1/2s" is half of "1/s")",
                                    Uint128{kMaxAmount} * (unit->bits ? 8 : 1));
  // Rounds up, so that a small rate never becomes 0, which drops everything.
  if (unit->bits) count = (count + 7) / 8;
  return {.count = count,
          .of = unit->of,
          .period = Micros(static_cast<std::int64_t>(span->micros)),
          .calendar = span->calendar};
}

}  // namespace headgate
