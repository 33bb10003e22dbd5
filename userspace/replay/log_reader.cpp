#include "replay/log_reader.hpp"

#include <algorithm>
#include <tuple>

#include "base/text.hpp"

namespace headgate::replay {
namespace {

constexpr std::size_t kMaxLineBytes = 1 << 20;
constexpr std::size_t kLookAheadBytes = 48 << 20;

constexpr auto kIsLater = [](const LogReader::Entry& left, const LogReader::Entry& right) {
  return std::tie(left.at, left.line) > std::tie(right.at, right.line);
};

std::size_t bytes_held(const LoggedRequest& request) {
  std::size_t bytes = sizeof(LogReader::Entry) + sizeof(request);
  for (const std::string* text :
       {&request.ip, &request.forwarded_for, &request.method, &request.path, &request.api_key,
        &request.authorization, &request.key_id, &request.user, &request.tenant, &request.tier})
    bytes += text->size();
  return bytes;
}

}  // namespace

LogReader::LogReader(Input& input, const ApiPolicy& policy, Report& report)
    : input_(input), report_(report), parser_(policy) {
  const std::string_view head = input.available();
  if (head.find('\n') == std::string_view::npos && head.find('\r') != std::string_view::npos)
    terminator_ = '\r';
  // The first lines may be ambiguous until a later one shows the layout.
  for (std::string_view rest = head; rest.find(terminator_) != std::string_view::npos;) {
    const std::string_view line = rest.substr(0, rest.find(terminator_));
    LoggedRequest unused;
    parser_.parse(trim(line), unused);
    rest.remove_prefix(line.size() + 1);
  }
}

std::optional<std::string_view> LogReader::next_line() {
  split_line_.clear();
  for (std::string_view bytes; !(bytes = input_.available()).empty();) {
    const std::size_t end = bytes.find(terminator_);
    const bool ends = end != std::string_view::npos;
    input_.consume(ends ? end + 1 : bytes.size());
    bytes = bytes.substr(0, end);
    if (split_line_.empty()) {
      // A log that was truncated under its writer starts with a hole.
      bytes.remove_prefix(std::min(bytes.find_first_not_of('\0'), bytes.size()));
      if (ends) return bytes;
    }
    if (split_line_.size() <= kMaxLineBytes) split_line_ += bytes;
    if (ends) return split_line_;
  }
  if (split_line_.empty()) return std::nullopt;
  return split_line_;
}

void LogReader::take_in(std::string_view line) {
  ++lines_;
  if (line.size() > kMaxLineBytes) return report_.count_unreadable(lines_, "longer than 1 MiB");
  line = trim(without_byte_order_mark(line));
  if (line.empty()) return;

  auto request = std::make_unique<LoggedRequest>();
  const LineReading reading = parser_.parse(line, *request);
  if (reading.kind == LineReading::Kind::kOther) {
    ++report_.skipped;
  } else if (reading.kind == LineReading::Kind::kUnreadable) {
    report_.count_unreadable(lines_, std::string(reading.problem));
  } else {
    waiting_bytes_ += bytes_held(*request);
    waiting_.push_back({request->at, lines_, std::move(request)});
    std::push_heap(waiting_.begin(), waiting_.end(), kIsLater);
  }
}

std::optional<LogReader::Entry> LogReader::next() {
  while (waiting_bytes_ < kLookAheadBytes) {
    const auto line = next_line();
    if (!line) break;
    take_in(*line);
  }
  if (waiting_.empty()) return std::nullopt;
  std::pop_heap(waiting_.begin(), waiting_.end(), kIsLater);
  Entry earliest = std::move(waiting_.back());
  waiting_.pop_back();
  waiting_bytes_ -= bytes_held(*earliest.request);
  return earliest;
}

}  // namespace headgate::replay
