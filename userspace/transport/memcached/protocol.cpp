#include "transport/memcached/protocol.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/number.hpp"

namespace headgate::memcached {
namespace {

constexpr std::string_view kLineEnd = "\r\n";
constexpr std::size_t kMaxLineBytes = 4096;
constexpr std::size_t kShownLineBytes = 80;
constexpr std::size_t kMaxValueBytes = 16 << 20;
constexpr std::size_t kMaxStatsBytes = 64 << 10;

std::string_view take_word(std::string_view& line) {
  const std::string_view word = line.substr(0, line.find(' '));
  line.remove_prefix(std::min(line.size(), word.size() + 1));
  return word;
}

}  // namespace

std::string_view Reply::stat(std::string_view name) const {
  const std::string start = fmt::format("STAT {} ", name);
  const std::size_t found = text.find(start);
  if (found == std::string::npos) return {};
  const std::string_view rest = std::string_view(text).substr(found + start.size());
  return rest.substr(0, rest.find('\n'));
}

void Commands::add_line(std::string_view verb, std::string_view key, std::string_view flags) {
  bytes_.append(verb).append(key).append(flags).append(kLineEnd);
  ++count_;
}

void Commands::store(std::string_view key, std::string_view value, Seconds life,
                     std::string_view flags) {
  const auto ttl = life > std::chrono::days(30) ? 0 : std::max(life, Seconds(1)).count();
  fmt::format_to(std::back_inserter(bytes_), "ms {} {} T{}{}\r\n", key, value.size(), ttl, flags);
  bytes_.append(value).append(kLineEnd);
  ++count_;
}

void ReplyReader::feed(std::string_view bytes) {
  buffer_.erase(0, std::exchange(read_, 0));
  buffer_.append(bytes);
}

std::optional<Reply> ReplyReader::next() {
  using enum Reply::Kind;
  while (error_.empty()) {
    const std::string_view rest = std::string_view(buffer_).substr(read_);
    const std::size_t end = rest.substr(0, kMaxLineBytes).find(kLineEnd);
    if (end == std::string_view::npos) {
      if (rest.size() >= kMaxLineBytes) return fail(rest.substr(0, kMaxLineBytes));
      break;
    }
    const std::string_view line = rest.substr(0, end);
    if (line.starts_with("VA ")) return read_value(line, rest.substr(end + kLineEnd.size()));
    read_ += end + kLineEnd.size();
    const std::string_view code = line.substr(0, line.find(' '));
    // Releases before 1.6.10 say OK for HD.
    if (code == "HD" || code == "OK" || code == "MN") return Reply{kDone};
    if (code == "EN" || code == "NF") return Reply{kMissing};
    if (code == "NS" || code == "EX") return Reply{kConflict};
    if (code == "SERVER_ERROR") return Reply{kServerError, std::string(line)};
    if (code == "END") return Reply{kStats, std::exchange(stats_, {})};
    if (code != "STAT" || stats_.size() > kMaxStatsBytes) return fail(line);
    stats_.append(line) += '\n';
  }
  return std::nullopt;
}

// The header is "VA SIZE FLAG...".
std::optional<Reply> ReplyReader::read_value(std::string_view header, std::string_view after) {
  std::string_view words = header.substr(3);
  const auto size = parse_number<std::size_t>(take_word(words));
  if (!size || *size > kMaxValueBytes) return fail(header);
  if (after.size() < *size + kLineEnd.size()) return std::nullopt;
  if (!after.substr(*size).starts_with(kLineEnd)) return fail(header);
  Reply reply{Reply::Kind::kValue, std::string(after.substr(0, *size))};
  while (!words.empty()) {
    const std::string_view flag = take_word(words);
    if (flag.starts_with('c')) reply.cas = parse_number<std::uint64_t>(flag.substr(1)).value_or(0);
    if (flag == "W") reply.won_lease = true;
    if (flag == "Z") reply.leased_to_another = true;
  }
  read_ += header.size() + *size + 2 * kLineEnd.size();
  return reply;
}

std::nullopt_t ReplyReader::fail(std::string_view line) {
  const std::string shown(line.substr(0, kShownLineBytes));
  error_ = line == "ERROR" ? "it lacks the meta commands: Memcached 1.6 or later is needed"
           : line.starts_with("ERROR ") || line.starts_with("CLIENT_ERROR")
               ? "it refused a command: " + shown
               : "it does not speak Memcached's protocol: " + shown;
  return std::nullopt;
}

}  // namespace headgate::memcached
