#include "daemon/logging.hpp"

#include <fmt/chrono.h>
#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <optional>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/json.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

// The length of the value at the start of `text`: a quoted string, or a word.
std::size_t log_value_length(std::string_view text) {
  if (!text.starts_with('"')) return std::min(text.find(' '), text.size());
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '"') return at + 1;
    if (text[at] == '\\') ++at;
  }
  return text.size();
}

// Escapes that JSON lacks, such as \x1b, stay in the text as they were written.
json::value log_value(std::string_view text) {
  json::error_code error;
  json::value value = json::parse(text, error);
  if (!error) return value;
  const bool in_quotes = text.size() > 1 && text.starts_with('"') && text.ends_with('"');
  return json::string(in_quotes ? text.substr(1, text.size() - 2) : text);
}

// Nothing unless the text is pairs to its end.
std::optional<json::object> log_pairs(std::string_view text) {
  json::object pairs;
  while (!text.empty()) {
    const std::size_t equals = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
    if (equals == 0 || equals == std::string_view::npos || text[equals] != '=') return std::nullopt;
    const std::size_t length = log_value_length(text.substr(equals + 1));
    pairs.emplace(text.substr(0, equals), log_value(text.substr(equals + 1, length)));
    text = trim(text.substr(equals + 1 + length));
  }
  return pairs;
}

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& out) override {
    const auto level = spdlog::level::to_string_view(entry.level);
    const std::string line =
        json_log_line(std::chrono::floor<Micros>(entry.time), {level.data(), level.size()},
                      {entry.payload.data(), entry.payload.size()});
    out.append(line);
    out.push_back('\n');
  }

  [[nodiscard]] std::unique_ptr<formatter> clone() const override {
    return std::make_unique<JsonFormatter>();
  }
};

}  // namespace

std::string json_log_line(Instant at, std::string_view level, std::string_view message) {
  const auto since_epoch = at.time_since_epoch();
  const std::time_t seconds = std::chrono::floor<std::chrono::seconds>(since_epoch).count();
  json::object line{{"time", fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(seconds),
                                         since_epoch.count() / 1000 % 1000)},
                    {"level", level},
                    {"message", message}};
  const std::size_t words_end = message.rfind(' ', message.find('='));
  if (words_end == std::string_view::npos) return json::serialize(line);
  if (const auto pairs = log_pairs(message.substr(words_end + 1))) {
    line["message"] = message.substr(0, words_end);
    line.insert(pairs->begin(), pairs->end());
  }
  return json::serialize(line);
}

void start_logging() {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("headgate"));
  configure_logging({});
}

void log_in_background() {
  constexpr std::size_t kQueuedLines = 2048;
  const auto direct = spdlog::default_logger();
  spdlog::init_thread_pool(kQueuedLines, 1);
  auto queued = std::make_shared<spdlog::async_logger>(
      direct->name(), direct->sinks().front(), spdlog::thread_pool(),
      spdlog::async_overflow_policy::overrun_oldest);
  queued->set_level(direct->level());
  spdlog::set_default_logger(std::move(queued));
}

void configure_logging(const LogPolicy& policy) {
  spdlog::set_level(spdlog::level::from_str(policy.level));
  if (policy.json)
    spdlog::set_formatter(std::make_unique<JsonFormatter>());
  else
    spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
}

void log_warnings(const Warnings& warnings) {
  for (const std::string& warning : warnings) spdlog::warn("{}", warning);
}

}  // namespace headgate
