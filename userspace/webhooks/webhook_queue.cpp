#include "webhooks/webhook_queue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include <boost/json/serialize.hpp>

#include "model/records.hpp"

namespace headgate {
namespace {

constexpr sqlite::DatabaseFile::Layout kWebhookLayout{
    .application_id = 0x48475748,  // "HGWH"
    .format = 1,
    .schema = R"(
      CREATE TABLE seen (key BLOB PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;
      CREATE INDEX seen_by_end ON seen (until);
      CREATE TABLE deliveries (
        number INTEGER PRIMARY KEY AUTOINCREMENT, endpoint BLOB NOT NULL, topic INTEGER NOT NULL,
        key BLOB NOT NULL, id BLOB NOT NULL, body BLOB NOT NULL, at INTEGER NOT NULL,
        same_until INTEGER NOT NULL, attempts INTEGER NOT NULL, due_at INTEGER NOT NULL);
      CREATE INDEX deliveries_in_order ON deliveries (endpoint, due_at);
      CREATE INDEX deliveries_by_topic ON deliveries (endpoint, topic);
    )",
    .probe = "SELECT (SELECT count(*) FROM seen) + (SELECT count(*) FROM deliveries)"};

constexpr std::int64_t kMaxSeen = 1'000'000;

std::int64_t micros_of(Instant instant) { return instant.time_since_epoch().count(); }

// The same on every host, so a receiver can tell an event that two have sent in an outage.
std::string id_of(const WebhookEvent& event) {
  return "msg_" + webhook_digest(fmt::format("{} {}", event.key, event.occurrence));
}

}  // namespace

std::string webhook_digest(std::string_view text) {
  const SecretHash digest = hash_secret(text);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + 16, ""));
}

WebhookQueue::WebhookQueue(const std::filesystem::path& folder)
    : file_(folder / "webhooks.db", kWebhookLayout) {}

std::int64_t WebhookQueue::room_for(std::string_view endpoint, WebhookTopic topic) const {
  auto count = file_.prepare("SELECT count(*) FROM deliveries WHERE endpoint = ? AND topic = ?");
  count.with(endpoint, static_cast<std::int64_t>(topic)).step();
  return kMaxWaitingOfTopic - count.integer(0);
}

std::uint64_t WebhookQueue::add(std::span<const WebhookEvent> events, Instant now) {
  if (events.empty()) return 0;
  sqlite::Transaction transaction = begin();
  auto was_seen = file_.prepare("SELECT count(*) FROM seen WHERE key = ? AND until > ?");
  auto note = file_.prepare("REPLACE INTO seen VALUES (?, ?)");
  // Floods come first, since they do not wait for Redis.
  auto insert =
      file_.prepare("INSERT INTO deliveries VALUES (NULL, x'', ?1, ?2, ?3, ?4, ?5, ?6, 0, -?1)");
  std::map<WebhookTopic, std::int64_t> room;
  std::uint64_t dropped = 0;
  for (const WebhookEvent& event : events) {
    const std::string key = webhook_digest(event.key);
    was_seen.with(key, micros_of(now)).step();
    const bool is_known = was_seen.integer(0) != 0;
    was_seen.step();
    if (is_known) continue;
    if (!room.contains(event.topic)) room[event.topic] = room_for("", event.topic);
    if (room[event.topic]-- <= 0) {
      ++dropped;
      continue;
    }
    const std::string id = id_of(event);
    const std::string body = json::serialize(json::object{
        {"type", event.type}, {"timestamp", format_instant(event.at)}, {"data", event.data}});
    note.with(key, micros_of(event.same_until)).step();
    insert
        .with(static_cast<std::int64_t>(event.topic), key, id, body, micros_of(now),
              micros_of(event.same_until))
        .step();
  }
  transaction.commit();
  return dropped;
}

std::vector<WebhookQueue::Delivery> WebhookQueue::due(std::string_view endpoint, Instant now,
                                                      std::int64_t at_most) const {
  auto query = file_.prepare(
      "SELECT number, topic, key, id, body, at, same_until, attempts FROM deliveries"
      " WHERE endpoint = ? AND due_at <= ? ORDER BY due_at, number LIMIT ?");
  query.with(endpoint, micros_of(now), at_most);
  std::vector<Delivery> deliveries;
  while (query.step()) {
    deliveries.push_back({query.integer(0), static_cast<WebhookTopic>(query.integer(1)),
                          std::string(query.bytes(2)), std::string(query.bytes(3)),
                          std::string(query.bytes(4)), Instant(Micros(query.integer(5))),
                          Instant(Micros(query.integer(6))), query.integer(7)});
  }
  return deliveries;
}

void WebhookQueue::copy_to(const Delivery& delivery, std::string_view endpoint) {
  file_
      .prepare(
          "INSERT INTO deliveries SELECT NULL, ?, topic, key, id, body, at, same_until, 0, at"
          " FROM deliveries WHERE number = ?")
      .with(endpoint, delivery.number)
      .step();
}

void WebhookQueue::retry_at(const Delivery& delivery, Instant at) {
  file_.prepare("UPDATE deliveries SET attempts = attempts + 1, due_at = ? WHERE number = ?")
      .with(micros_of(at), delivery.number)
      .step();
}

void WebhookQueue::remove(const Delivery& delivery) {
  file_.prepare("DELETE FROM deliveries WHERE number = ?").with(delivery.number).step();
}

std::uint64_t WebhookQueue::sweep(std::span<const std::string> endpoints, Instant now) {
  sqlite::Transaction transaction = begin();
  const std::int64_t before = size();
  file_.prepare("DELETE FROM deliveries WHERE at < ?").with(micros_of(now - kGiveUpAfter)).step();
  std::vector<std::string> gone;
  for (auto query = file_.prepare("SELECT DISTINCT endpoint FROM deliveries"); query.step();) {
    if (!query.bytes(0).empty() && std::ranges::count(endpoints, query.bytes(0)) == 0)
      gone.emplace_back(query.bytes(0));
  }
  for (const std::string& endpoint : gone)
    file_.prepare("DELETE FROM deliveries WHERE endpoint = ?").with(endpoint).step();
  file_.prepare("DELETE FROM seen WHERE until <= ?").with(micros_of(now)).step();
  file_
      .prepare(
          "DELETE FROM seen WHERE key IN"
          " (SELECT key FROM seen ORDER BY until DESC LIMIT -1 OFFSET ?)")
      .with(kMaxSeen)
      .step();
  const std::int64_t dropped = before - size();
  transaction.commit();
  return dropped;
}

std::int64_t WebhookQueue::size() const {
  return sqlite::query_integer(file_.handle(), "SELECT count(*) FROM deliveries");
}

}  // namespace headgate
