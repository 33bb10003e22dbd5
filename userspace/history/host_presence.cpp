#include "history/host_presence.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/number.hpp"

namespace headgate {
namespace {

// A host marks itself once a second.
constexpr Micros kPresentFor = std::chrono::seconds(5);
// A host that never returns is taken to have served for no longer than this.
constexpr Micros kLongestUnsharedUse = std::chrono::days(1);
constexpr Micros kAwaitedFor = std::chrono::days(400);
constexpr std::uint64_t kRoundsBetweenFullReads = 10;
constexpr const char* kLeftSuffix = ":left";

bool may_have_use(Instant unshared_since, const HourRange& range) {
  return unshared_since < range.to && range.from < unshared_since + kLongestUnsharedUse;
}

}  // namespace

HostPresence::HostPresence(HistoryFile& file, redis::BlockingClient& redis,
                           const std::string& prefix)
    : file_(file),
      redis_(redis),
      key_(prefix + ":1:{history}:hosts"),
      own_name_(file.host_name()),
      awaited_(file.awaited_hosts()) {}

redis::Reply HostPresence::run(std::vector<std::string> arguments) {
  static const redis::Script script(
#include "host_presence.inc"
  );
  redis::Reply reply = redis_.run(script, {key_}, std::move(arguments), std::chrono::seconds(3));
  if (reply.failed()) throw std::runtime_error(reply.failure());
  return reply;
}

HostPresence::Listing HostPresence::list(Micros span) {
  const redis::Reply reply = run({"since", std::to_string(ceil_seconds(span))});
  const auto score_in = [](const redis::Reply& element) {
    return std::llround(parse_number<double>(element.text).value_or(0));
  };
  Listing listing{.present_from = score_in(reply.elements.at(0)) - kPresentFor.count()};
  const std::vector<redis::Reply>& hosts = reply.elements.at(1).elements;
  for (std::size_t index = 0; index + 1 < hosts.size(); index += 2) {
    if (hosts[index].text != own_name_)
      listing.scores[hosts[index].text] = score_in(hosts[index + 1]);
  }
  return listing;
}

void HostPresence::read() {
  // An awaited host may have come and gone while this one was stopped.
  const bool is_due = !awaited_.empty() && rounds_++ % kRoundsBetweenFullReads == 0;
  Listing listing = list(is_due ? kAwaitedFor : kPresentFor);
  present_ = read_ = std::move(listing.scores);
  std::erase_if(present_, [&listing](const auto& host) {
    return host.second < listing.present_from || host.first.ends_with(kLeftSuffix);
  });
}

std::optional<Instant> HostPresence::silent_since(const HourRange& range) {
  const Listing listing = list(kLongestUnsharedUse);
  for (const auto& [name, score] : listing.scores) {
    const Instant since{Micros(score)};
    if (score < listing.present_from && !name.ends_with(kLeftSuffix) && may_have_use(since, range))
      return since;
  }
  return std::nullopt;
}

void HostPresence::finish_round(bool has_shared_all) {
  const auto is_heard = [this](const auto& host) {
    const auto found = read_.find(host.first);
    return (found != read_.end() && found->second != host.second.score) ||
           read_.contains(host.first + kLeftSuffix);
  };
  if (std::erase_if(awaited_, is_heard) != 0) is_saved_ = false;
  save();
  has_shared_all_ = has_shared_all;
  if (has_shared_all) run({"mark", own_name_, own_name_ + kLeftSuffix});
}

void HostPresence::leave() {
  if (has_shared_all_) run({"mark", own_name_ + kLeftSuffix, own_name_});
}

void HostPresence::note_failure(Instant now) {
  has_shared_all_ = false;
  rounds_ = 0;
  for (const auto& [name, score] : std::exchange(present_, {})) {
    awaited_.try_emplace(name, AwaitedHost{.since = now}).first->second.score = score;
    is_saved_ = false;
  }
  std::erase_if(awaited_,
                [now](const auto& host) { return host.second.since + kAwaitedFor < now; });
  save();
}

// A full disk is reported by the history's own saves. This one is tried again in the next round.
void HostPresence::save() {
  try {
    if (!is_saved_) file_.store_awaited_hosts(awaited_);
    is_saved_ = true;
  } catch (const std::runtime_error&) {
    is_saved_ = false;
  }
}

std::optional<Instant> HostPresence::awaited_since(const HourRange& range) const {
  for (const auto& [name, host] : awaited_) {
    if (may_have_use(host.since, range)) return host.since;
  }
  return std::nullopt;
}

}  // namespace headgate
