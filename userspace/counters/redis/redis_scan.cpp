#include "counters/redis/redis_scan.hpp"

#include <stdexcept>
#include <utility>

namespace headgate {
namespace {

// Redis serves no decision during a page, which this keeps to a fraction of a millisecond.
constexpr const char* kKeysPerPage = "256";

void read_page(EventLoop& loop, redis::Client& client, const RedisKeys& keys,
               const std::vector<redis::Reply>& page, const SubjectScan& scan) {
  std::size_t unanswered = 0;
  std::string failure;
  for (const redis::Reply& key : page) {
    auto subject = keys.subject_of_key(key.text);
    if (!subject) continue;
    ++unanswered;
    auto replied = [&, name = *std::move(subject)](const redis::Reply& reply) {
      if (reply.failed()) {
        failure = reply.failure();
      } else {
        scan.visit(name, parse_stored_subject(reply.text));
      }
      if (--unanswered == 0) loop.stop();
    };
    client.command(key.text, {"GET", key.text}, scan.timeout, std::move(replied));
  }
  if (unanswered > 0) loop.run();
  if (!failure.empty()) throw std::runtime_error(failure);
}

}  // namespace

redis::Reply await_reply(EventLoop& loop, redis::Client& client, std::uint16_t slot,
                         std::vector<std::string> words, Micros timeout) {
  redis::Reply answer;
  client.command_at_slot(slot, std::move(words), timeout, [&](redis::Reply reply) {
    answer = std::move(reply);
    loop.stop();
  });
  loop.run();
  if (answer.kind > redis::Reply::Kind::kError) throw std::runtime_error(answer.text);
  return answer;
}

bool scan_subjects(RedisState& shared, const SubjectScan& scan) {
  EventLoop loop;
  redis::Client client(loop, *shared.fallback.policy.redis);
  await_reply(loop, client, 0, {"PING"}, scan.timeout);  // so that it knows the primaries
  std::string pattern;
  for (const char letter : shared.keys.subject_prefix()) pattern.append({'\\', letter});
  pattern += '*';
  for (const std::uint16_t slot : client.slots_of_primaries()) {
    std::string cursor = "0";
    do {
      if (!scan.goes_on()) return false;
      const redis::Reply page =
          await_reply(loop, client, slot, {"SCAN", cursor, "MATCH", pattern, "COUNT", kKeysPerPage},
                      scan.timeout);
      if (page.is_error("NOPERM"))
        throw std::runtime_error("Redis does not let this user list its keys; give it +scan");
      if (page.elements.size() != 2)
        throw std::runtime_error("Redis did not list its keys: " + page.failure());
      cursor = page.elements[0].text;
      read_page(loop, client, shared.keys, page.elements[1].elements, scan);
    } while (cursor != "0");
  }
  return true;
}

}  // namespace headgate
