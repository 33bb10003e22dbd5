#include "accounts/account_terms.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "accounts/record_fields.hpp"
#include "base/input_error.hpp"

namespace headgate {
namespace {

// The numbers are stored.
enum class TermTag : std::uint8_t {
  kSuspended = 1,
  kExpiry = 2,
  kOldSecret = 3,
  kLimit = 4,
  kCycleStart = 5,
  kTimezone = 6,
};

constexpr std::uint64_t kLastDayOfYear9999 = 2'932'896;

LimitOverride read_override(FieldReader& fields) {
  return {.name = std::string(fields.text()),
          .rate = std::string(fields.text()),
          .count = fields.number_up_to(kMaxAmount),
          .period{.length = Micros(fields.number_up_to(kMaxPeriod.count())),
                  .calendar_month = fields.number_up_to(1) == 1}};
}

}  // namespace

void AccountTerms::clear() {
  suspended = false;
  limits.clear();
  expires_at.reset();
  old_secrets.clear();
  cycle_start.reset();
  timezone.clear();
  zone = nullptr;
}

// A tag that a later release adds is passed over.
void AccountTerms::unpack(std::string_view packed) {
  clear();
  if (packed.size() > kMaxTermsBytes) throw DamagedRecord();
  for (FieldReader terms(packed); !terms.rest().empty();) {
    const auto tag = static_cast<TermTag>(terms.number_up_to(255));
    FieldReader fields(terms.bytes());
    switch (tag) {
      case TermTag::kSuspended:
        suspended = true;
        break;
      case TermTag::kExpiry:
        expires_at = fields.time();
        break;
      case TermTag::kOldSecret:
        old_secrets.push_back({fields.raw<sizeof(SecretHash)>(), fields.time()});
        break;
      case TermTag::kLimit:
        limits.push_back(read_override(fields));
        break;
      case TermTag::kCycleStart:
        cycle_start =
            std::chrono::sys_days(std::chrono::days(fields.number_up_to(kLastDayOfYear9999)));
        break;
      case TermTag::kTimezone:
        timezone = fields.text();
        break;
    }
  }
}

std::string AccountTerms::packed() const {
  std::string terms;
  std::string value;
  FieldWriter fields(value);
  const auto add = [&](TermTag tag, const FieldWriter& /*written*/) {
    FieldWriter(terms).number(static_cast<std::uint8_t>(tag)).text(value);
    value.clear();
  };
  if (suspended) add(TermTag::kSuspended, fields);
  if (expires_at) add(TermTag::kExpiry, fields.time(*expires_at));
  for (const OldSecret& secret : old_secrets)
    add(TermTag::kOldSecret, fields.raw(secret.hash).time(secret.ends_at));
  for (const LimitOverride& limit : limits) {
    add(TermTag::kLimit, fields.text(limit.name)
                             .text(limit.rate)
                             .number(limit.count)
                             .number(limit.period.length.count())
                             .number(limit.period.calendar_month ? 1 : 0));
  }
  if (cycle_start)
    add(TermTag::kCycleStart,
        fields.number(std::chrono::sys_days(*cycle_start).time_since_epoch().count()));
  if (!timezone.empty()) add(TermTag::kTimezone, fields.text(timezone));
  return terms;
}

const LimitOverride* AccountTerms::override_of(std::string_view limit) const {
  const auto found = std::ranges::find(limits, limit, &LimitOverride::name);
  return found == limits.end() ? nullptr : &*found;
}

std::string with_suspension(std::string_view packed_terms, bool suspended) {
  AccountTerms terms(packed_terms);
  terms.suspended = suspended;
  return terms.packed();
}

Instant end_of_secret(const ApiKey& key, const SecretHash& hash) {
  if (hash == key.secret_hash) return Instant::max();
  const AccountTerms terms(key.terms);
  const auto old = std::ranges::find(terms.old_secrets, hash, &OldSecret::hash);
  return old == terms.old_secrets.end() ? Instant() : old->ends_at;
}

void rotate_secret(ApiKey& key, const SecretHash& hash, Instant overlap_ends_at, Instant now) {
  AccountTerms terms(key.terms);
  std::vector<OldSecret>& old = terms.old_secrets;
  old.push_back({key.secret_hash, overlap_ends_at});
  for (OldSecret& secret : old) secret.ends_at = std::min(secret.ends_at, overlap_ends_at);
  if (old.size() > kMaxOldSecrets) {
    if (old.front().ends_at > now)
      throw InputError(fmt::format("{} earlier secrets of this key still work", kMaxOldSecrets),
                       "wait for the first one's overlap to end, or end all with an overlap of 0");
    old.erase(old.begin());
  }
  key.secret_hash = hash;
  key.terms = terms.packed();
}

}  // namespace headgate
