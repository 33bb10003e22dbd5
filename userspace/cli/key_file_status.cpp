#include "cli/key_file_status.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <span>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "cli/key_file_cells.hpp"
#include "replay/log_time.hpp"

namespace headgate::cli {
namespace {

template <typename... Texts>
constexpr auto word_list(const Texts&... texts) {
  return std::array{std::string_view(texts)...};
}

// Headings and values alike.
constexpr auto kRevokedWords = word_list(
    "revoked", "disabled", "inactive", "deactivated", "deleted", "expired", "suspended", "blocked",
    "banned", "cancelled", "canceled", "archived", "removed", "terminated", "closed", "invalidated",
    "invalid", "compromised", "leaked", "paused", "locked", "retired", "discarded", "dead");
// Those of them, and the headings, that mean "for now".
constexpr auto kSuspendedWords = word_list("suspended", "suspension", "paused");
constexpr auto kActiveWords = word_list("active", "enabled", "valid", "activated", "approved");

constexpr auto kRevocationHeadings = word_list("revocation", "deletion", "deactivation",
                                               "suspension", "cancellation", "revoke", "notactive");
constexpr auto kExpiryHeadings =
    word_list("expires", "expiry", "expiration", "expire", "validuntil", "validtill", "validto",
              "validthrough", "activeuntil", "notafter", "enddate", "endsat");
// What may stand before and after those in a heading that is about the key itself.
constexpr auto kHeadingStarts =
    word_list("", "is", "has", "key", "keyis", "apikey", "token", "date", "soft", "when");
constexpr auto kHeadingEnds =
    word_list("", "at", "on", "date", "time", "datetime", "timestamp", "ts", "utc", "atutc", "in",
              "since", "flag", "by", "reason");

constexpr auto kTrueWords = word_list("true", "t", "yes", "y", "on", "1", "1.0");
constexpr auto kFalseWords = word_list("false", "f", "no", "n", "off", "0", "0.0");
constexpr auto kOtherActiveValues = word_list("live", "ok", "current", "trial", "trialing", "paid");
constexpr auto kNeverWords = word_list("never", "infinity", "unlimited", "-1");

bool is_one_of(std::string_view text, std::span<const std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return equal_ignoring_case(text, word); });
}

// `word` is one that says that a key does not work.
KeyStatus status_of_dead(std::string_view word, Instant now) {
  if (is_one_of(word, kSuspendedWords)) return {.suspended = true};
  if (equal_ignoring_case(word, "expired"))
    return {.expires_at = std::chrono::floor<std::chrono::seconds>(now)};
  return {.revoked = true};
}

std::optional<KeyStatus> status_of_word(std::string_view text, Instant now) {
  if (is_one_of(text, kRevokedWords)) return status_of_dead(text, now);
  if (is_one_of(text, kActiveWords) || is_one_of(text, kOtherActiveValues))
    return KeyStatus{.suspended = false};
  return std::nullopt;
}

std::optional<KeyStatus> status_of_active_flag(std::string_view text, Instant now) {
  if (is_one_of(text, kTrueWords)) return KeyStatus();
  if (is_one_of(text, kFalseWords)) return KeyStatus{.revoked = true};
  return status_of_word(text, now);
}

// MySQL, Go and Unix each have a zero time that stands for none.
bool is_no_time(std::string_view text) {
  return is_missing_value(text) || is_one_of(text, kNeverWords) || is_one_of(text, kFalseWords) ||
         text.starts_with("0000-00-00") || text.starts_with("0001-01-01") ||
         text.starts_with("1970-01-01");
}

// The first number of four digits in a date of any form.
std::optional<std::chrono::year> year_in(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789";
  for (std::size_t start = 0; (start = text.find_first_of(kDigits, start)) < text.size();) {
    const std::size_t end = std::min(text.find_first_not_of(kDigits, start), text.size());
    int year = 0;
    std::from_chars(text.data() + start, text.data() + end, year);
    if (end - start == 4 && text.size() > 4 && year > 1970) return std::chrono::year(year);
    start = end;
  }
  return std::nullopt;
}

std::optional<KeyStatus> status_of_end(std::string_view text, Instant now) {
  constexpr std::chrono::year kStandsForNever(2200);
  if (text.empty()) return KeyStatus();
  if (is_no_time(text)) return KeyStatus{.expires_at = Instant::max()};
  auto end = replay::parse_log_time(text);
  if (!end) end = replay::parse_log_time(fmt::format("{} 23:59:59", text));
  if (!end) end = replay::parse_log_time(fmt::format("{}:59", text));
  if (end) return KeyStatus{.expires_at = end};
  // 03/04/2020 is past whichever number is the month.
  const auto year = year_in(text);
  if (!year) return std::nullopt;
  if (*year >= kStandsForNever) return KeyStatus{.expires_at = Instant::max()};
  const auto today = std::chrono::year_month_day(std::chrono::floor<std::chrono::days>(now));
  return *year < today.year() ? std::optional(KeyStatus{.revoked = true}) : std::nullopt;
}

}  // namespace

void KeyStatus::add(const KeyStatus& other) {
  revoked |= other.revoked;
  suspended = std::max(suspended, other.suspended);
  if (other.expires_at)
    expires_at = std::min(expires_at.value_or(Instant::max()), *other.expires_at);
}

StatusColumn::StatusColumn(std::size_t index, std::string_view heading)
    : index_(index), heading_(heading) {
  const std::string name = name_of_heading(heading);
  std::string_view end;
  const auto take_as = [&](Kind kind, std::span<const std::string_view> words) {
    for (const std::string_view word : words) {
      const std::size_t at = name.find(word);
      if (at == std::string::npos || is_about_key_) continue;
      end = std::string_view(name).substr(at + word.size());
      // When a key was activated, or who approved it, says nothing against it.
      const bool ends_well = kind == Kind::kActiveFlag || kind == Kind::kStatus
                                 ? end.empty() || end == "flag"
                                 : is_one_of(end, kHeadingEnds);
      is_about_key_ = ends_well && is_one_of(name.substr(0, at), kHeadingStarts);
      if (!is_about_key_ && (!ends_well || kind_ != Kind::kNote)) continue;
      kind_ = kind;
      word_ = word;
    }
  };
  take_as(Kind::kRevokedFlag, kRevokedWords);
  take_as(Kind::kRevokedFlag, kRevocationHeadings);
  take_as(Kind::kExpiry, kExpiryHeadings);
  take_as(Kind::kActiveFlag, kActiveWords);
  take_as(Kind::kStatus, word_list("status", "state"));
  if (kind_ == Kind::kRevokedFlag && (end == "by" || end == "reason")) kind_ = Kind::kRevokedBy;
}

KeyStatus StatusColumn::status_if(bool is_set, Instant now) const {
  if (is_set) return status_of_dead(word_, now);
  return is_one_of(word_, kSuspendedWords) ? KeyStatus{.suspended = false} : KeyStatus();
}

std::optional<KeyStatus> StatusColumn::interpret(std::string_view text, Instant now) const {
  switch (kind_) {
    case Kind::kNote:
      return status_of_word(text, now);
    case Kind::kStatus:
      // Programs number their states as they like.
      if (text.find_first_of("01") != std::string_view::npos) return std::nullopt;
      return is_missing_value(text) ? KeyStatus() : status_of_active_flag(text, now);
    case Kind::kActiveFlag:
      return status_of_active_flag(text, now);
    case Kind::kRevokedFlag: {
      if (text.empty()) return KeyStatus();
      if (is_no_time(text) || is_one_of(text, kTrueWords)) return status_if(!is_no_time(text), now);
      if (const auto named = status_of_word(text, now)) return named;
      const auto end = status_of_end(text, now);
      return end && !end->works_at(now) ? status_if(true, now) : end;
    }
    case Kind::kRevokedBy:
      return text.empty() ? KeyStatus() : status_if(!is_no_time(text), now);
    case Kind::kExpiry:
      break;
  }
  return status_of_end(text, now);
}

KeyStatus StatusColumn::read(std::string_view text, Instant now) const {
  const std::optional<KeyStatus> status = interpret(text, now);
  if (is_about_key_ && status) return *status;
  if (!is_about_key_ && (!status || status->works_at(now))) return {};

  const std::string column = fmt::format("column {} ({})", index_ + 1, quote(heading_));
  if (!is_about_key_) {
    throw InputError(column + " may mean that this key is revoked",
                     "if it does, name it status, active, revoked or expires; if not, remove it");
  }
  const char* values = kind_ == Kind::kStatus   ? "active, suspended or revoked"
                       : kind_ == Kind::kExpiry ? "a date such as 2030-12-31, or nothing"
                                                : "true or false";
  throw InputError(column + " does not tell whether this key still works",
                   fmt::format("write {} there, or remove the column", values));
}

}  // namespace headgate::cli
