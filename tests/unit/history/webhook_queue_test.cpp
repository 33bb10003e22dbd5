#include "webhooks/webhook_queue.hpp"

#include <gmock/gmock.h>

#include "base/base64.hpp"
#include "host.hpp"
#include "webhooks/webhook_sender.hpp"
#include "webhooks/webhooks.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

WebhookEvent event_of(WebhookTopic topic, const std::string& key) {
  return {.topic = topic, .key = key, .at = kFirstHour, .same_until = kFirstHour + 1h};
}

// The example that the libraries of Standard Webhooks share.
TEST(WebhookSignature, IsThatOfTheStandard) {
  EXPECT_EQ(
      webhook_signature(*base64_decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"),
                        "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", R"({"test": 2432232314})"),
      "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}

TEST(WebhookQueue, AnEventIsTheSameUntilItsTimeIsUpAlsoAfterARestart) {
  const Scratch folder;
  const std::array events{event_of(WebhookTopic::kQuota, "a"), event_of(WebhookTopic::kQuota, "a")};
  for (const Micros later : {0min, 59min}) {
    WebhookQueue queue(folder.path());
    queue.add(events, kFirstHour + later);
    EXPECT_EQ(queue.size(), 1);
  }
  WebhookQueue queue(folder.path());
  queue.add(std::span(events).first(1), kFirstHour + 1h);
  EXPECT_EQ(queue.size(), 2);
}

TEST(WebhookQueue, ARunOfQuotasIsBoundedAndKeepsNoFloodOut) {
  const Scratch folder;
  WebhookQueue queue(folder.path());
  std::vector<WebhookEvent> events;
  while (std::ssize(events) < WebhookQueue::kMaxWaitingOfTopic + 5)
    events.push_back(event_of(WebhookTopic::kQuota, std::to_string(events.size())));
  events.push_back(event_of(WebhookTopic::kFlood, "flood"));
  EXPECT_EQ(queue.add(events, kFirstHour), 5U);
  EXPECT_EQ(queue.due("", kFirstHour, 1).at(0).topic, WebhookTopic::kFlood);
  EXPECT_EQ(queue.sweep({}, kFirstHour + WebhookQueue::kGiveUpAfter), 0U);
  EXPECT_EQ(queue.sweep({}, kFirstHour + WebhookQueue::kGiveUpAfter + 1s),
            WebhookQueue::kMaxWaitingOfTopic + 1U);
}

TEST(Webhooks, WithoutRedisAFloodIsSentAtOnceAndAQuotaAfterFiveMinutes) {
  const Scratch folder;
  Instant now = kFirstHour;
  const std::uint16_t port = unused_port();
  const ActivePolicy policy(std::make_shared<Policy>(
      Policy{.webhooks = {{.url = "http://127.0.0.1:" + std::to_string(port), .topics = 0b1111}}}));
  redis::BlockingClient redis(RedisPolicy{.hosts = {{"127.0.0.1", port}}});
  const auto waiting_for_redis = [&] {
    {
      Webhooks webhooks(folder.path(), policy, {&redis, [] { return "down"; }},
                        [&] { return now; });
      webhooks.publish(event_of(WebhookTopic::kQuota, "quota"));
      webhooks.publish(event_of(WebhookTopic::kFlood, "flood"));
      webhooks.work();
      EXPECT_EQ(webhooks.health().waiting, 2);
    }
    return WebhookQueue(folder.path()).due("", now, 10);
  };
  EXPECT_THAT(waiting_for_redis(), testing::ElementsAre(testing::Field(
                                       &WebhookQueue::Delivery::topic, WebhookTopic::kQuota)));
  now += 5min;
  EXPECT_THAT(waiting_for_redis(), testing::IsEmpty());
}

}  // namespace
}  // namespace headgate::test
