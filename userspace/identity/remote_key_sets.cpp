#include "identity/remote_key_sets.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "identity/caller.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {
namespace {

// A URL may hold a secret.
std::string key_set_setting(const std::string& url) { return "jwks:" + short_digest(url); }

}  // namespace

RemoteKeySets::RemoteKeySets(StateDatabase& database, Clock clock)
    : database_(database), clock_(std::move(clock)) {}

void RemoteKeySets::follow(const std::vector<JwtIssuer>& issuers) {
  std::map<std::string, Source> wanted;
  for (const JwtIssuer& issuer : issuers) {
    if (issuer.keys_url.empty()) continue;
    Source source{.issuer = issuer.issuer,
                  .ca_pem = issuer.ca_pem,
                  .text = database_.setting(key_set_setting(issuer.keys_url))};
    if (!source.text.empty()) source.keys = parse_jwk_set(source.text);
    wanted.emplace(issuer.keys_url, std::move(source));
  }
  const std::scoped_lock lock(mutex_);
  for (auto& [url, source] : wanted) {
    // The saved copy is older than this one if the disk was full.
    if (const auto held = sources_.find(url); held != sources_.end()) {
      source.text = held->second.text;
      source.keys = held->second.keys;
    }
  }
  sources_.swap(wanted);
  ++version_;
  is_asked_ = true;
  asked_.notify_one();
}

void RemoteKeySets::start() {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "jwks");
    while (!stop.stop_requested()) {
      refresh([&stop](HttpFetch request) {
        request.stop = stop;
        return fetch(request);
      });
      std::unique_lock lock(mutex_);
      asked_.wait_for(lock, stop, std::chrono::seconds(1),
                      [this] { return std::exchange(is_asked_, false); });
    }
  });
}

void RemoteKeySets::refresh(const std::function<HttpReply(HttpFetch)>& fetch_reply) {
  std::map<std::string, Source> due;
  {
    const std::scoped_lock lock(mutex_);
    const Instant now = clock_();
    for (auto& [url, source] : sources_) {
      // The second case is a clock that was set back.
      if (source.due_at > now && source.due_at <= now + kRefreshInterval) continue;
      source.due_at = now + kRefreshInterval;
      due.emplace(url, source);
    }
  }
  for (auto& [url, source] : due) refresh_source(url, std::move(source), fetch_reply);
}

void RemoteKeySets::refresh_source(const std::string& url, Source source,
                                   const std::function<HttpReply(HttpFetch)>& fetch_reply) {
  std::string failure;
  bool changed = false;
  try {
    HttpReply reply = fetch_reply({.url = url, .ca_certificates = source.ca_pem});
    if (reply.status != 200) throw FetchError(fmt::format("its URL answers {}", reply.status));
    if (reply.body != source.text) {
      source.keys = parse_jwk_set(reply.body);
      source.text = std::move(reply.body);
      changed = true;
      spdlog::info("fetched keys issuer={} count={}", quote(source.issuer), source.keys->size());
      std::vector<Record> none;
      database_.write_records(none, StateDatabase::Write::kOwn,
                              {{key_set_setting(url), source.text}});
    }
  } catch (const InputError& error) {
    failure = error.message();
  } catch (const std::runtime_error& error) {
    failure = error.what();
  }
  if (!failure.empty() && failure != source.failure)
    spdlog::warn("cannot refresh the keys of {}: {}", quote(source.issuer), failure);

  const std::scoped_lock lock(mutex_);
  const auto held = sources_.find(url);
  if (held == sources_.end()) return;
  held->second.failure = failure;
  if (!failure.empty()) held->second.due_at = held->second.may_ask_at = clock_() + kRetryInterval;
  if (!changed) return;
  held->second.text = std::move(source.text);
  held->second.keys = std::move(source.keys);
  ++version_;
}

JwkSetPtr RemoteKeySets::keys_at(const std::string& url) const {
  const std::scoped_lock lock(mutex_);
  const auto held = sources_.find(url);
  return held == sources_.end() ? nullptr : held->second.keys;
}

void RemoteKeySets::ask_for_refresh(const std::string& url) {
  const std::scoped_lock lock(mutex_);
  const auto held = sources_.find(url);
  if (held == sources_.end()) return;
  Source& source = held->second;
  // One that comes too soon is put off, not dropped: forged tokens must not hide a real new key.
  const Instant at = std::max(clock_(), source.may_ask_at);
  if (source.due_at <= at) return;
  source.due_at = at;
  source.may_ask_at = at + kRetryInterval;
  is_asked_ = true;
  asked_.notify_one();
}

Warnings RemoteKeySets::warnings() const {
  Warnings warnings;
  const std::scoped_lock lock(mutex_);
  for (const auto& [url, source] : sources_) {
    if (source.failure.empty()) continue;
    warnings.push_back(fmt::format("cannot refresh the keys of {}: {}; {}", quote(source.issuer),
                                   source.failure,
                                   source.keys ? "the last ones stay" : "its tokens are unknown"));
  }
  return warnings;
}

std::string RemoteKeySets::why_not_ready() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [url, source] : sources_) {
    if (!source.keys) return fmt::format("the keys of {} are yet to be had", quote(source.issuer));
  }
  return {};
}

}  // namespace headgate
