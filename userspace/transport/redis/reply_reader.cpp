#include "transport/redis/reply_reader.hpp"

#include <hiredis/hiredis.h>

#include <span>

namespace headgate::redis {
namespace {

Reply to_reply(const redisReply& parsed) {
  switch (parsed.type) {
    case REDIS_REPLY_INTEGER:
      return {.kind = Reply::Kind::kInteger, .integer = parsed.integer};
    case REDIS_REPLY_STRING:
    case REDIS_REPLY_STATUS:
      return {.kind = Reply::Kind::kText, .text = {parsed.str, parsed.len}};
    case REDIS_REPLY_ERROR:
      return {.kind = Reply::Kind::kError, .text = {parsed.str, parsed.len}};
    case REDIS_REPLY_ARRAY: {
      Reply array{.kind = Reply::Kind::kArray};
      array.elements.reserve(parsed.elements);
      for (const redisReply* element : std::span(parsed.element, parsed.elements))
        array.elements.push_back(to_reply(*element));
      return array;
    }
    default:
      return {};
  }
}

}  // namespace

ReplyReader::ReplyReader() : reader_(redisReaderCreate(), redisReaderFree) {}

void ReplyReader::feed(std::string_view bytes) {
  redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
}

std::optional<Reply> ReplyReader::next() {
  void* parsed = nullptr;
  if (redisReaderGetReply(reader_.get(), &parsed) != REDIS_OK || parsed == nullptr)
    return std::nullopt;
  const std::unique_ptr<void, decltype(&freeReplyObject)> owned(parsed, freeReplyObject);
  return to_reply(*static_cast<const redisReply*>(parsed));
}

std::string ReplyReader::error() const {
  if (reader_->err == 0) return {};
  return std::string("it does not speak Redis's protocol: ") + reader_->errstr;
}

}  // namespace headgate::redis
