#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <bit>

#include "fuzz/targets.hpp"
#include "identity/client_address.hpp"
#include "replay/capture_reader.hpp"
#include "replay/log_line.hpp"
#include "replay/log_time.hpp"

namespace headgate::fuzz {
namespace {

using replay::LineReading;
using replay::LoggedRequest;

// As nginx does for its own formats, and for escape=json.
std::string as_logged(std::string_view text, bool is_json) {
  std::string logged;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= ' ' && c != '"' && c != '\\' && (is_json || byte < 0x7f))
      logged += c;
    else
      logged += fmt::format("{}{:02X}", is_json ? "\\u00" : "\\x", byte);
  }
  return logged;
}

std::optional<LoggedRequest> request_in(replay::LogLineParser& parser, std::string_view line) {
  LoggedRequest request;
  const LineReading reading = parser.parse(line, request);
  require(reading.problem.empty() == (reading.kind != LineReading::Kind::kUnreadable),
          "an unreadable line has a reason");
  if (reading.kind != LineReading::Kind::kRequest) return std::nullopt;
  return request;
}

// Whatever a client sends, its line says who it was, when it came and what it asked for.
void check_hostile_client(replay::LogLineParser& parser, std::string_view sent) {
  const LoggedRequest expected{.at = Instant(std::chrono::seconds(1'798'221'600)),
                               .status = 200,
                               .ip = "192.0.2.1",
                               .method = "GET",
                               .path = fmt::format("/{}", sent),
                               .user = fmt::format("u{}u", sent),
                               .user_is_login = true};
  require(
      request_in(
          parser,
          fmt::format(
              R"(192.0.2.1 - u{0}u [25/Dec/2026:19:00:00 +0100] "GET /{0} HTTP/1.1" 200 5 "{0}" "{0}")",
              as_logged(sent, false))) == expected,
      "a client cannot forge a field of the combined format");
  require(request_in(
              parser,
              fmt::format(R"({{"msec":"1798221600.000","remote_addr":"192.0.2.1",)"
                          R"("remote_user":"u{0}u","request":"GET /{0} HTTP/1.1","status":200}})",
                          as_logged(sent, true))) == expected,
          "nor a member of JSON");
}

bool check_log_line(std::string_view line) {
  replay::LogLineParser parser(
      ApiPolicy{.key_header = "X-API-Key", .ip_header = "X-Forwarded-For"});
  check_hostile_client(parser, line);
  if (const auto at = replay::parse_log_time(line)) {
    const auto micros = at->time_since_epoch().count();
    require(replay::parse_log_time(fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(micros / 1'000'000),
                                               micros % 1'000'000)) == at,
            "a time round-trips");
  }
  const auto request = request_in(parser, line);
  if (!request) return false;
  check_hostile_client(parser, "");
  require(request_in(parser, line) == request, "a line leaves nothing behind for the next");
  require(parse_hop(request->ip).has_value(), "a request has an address");
  require(request->at > Instant() && request->status >= 0 && request->status < 1000,
          "its time and status are in range");
  return true;
}

bool check_capture(std::string_view bytes) {
  const MemoryFile file(bytes);
  const auto frames = unless_refused([&] {
    replay::Input input(file.path(), [](auto, auto) {});
    replay::Report report;
    replay::CaptureReader reader(input, report);
    std::size_t count = 0;
    for (; const auto frame = reader.next(); ++count) {
      require(!frame->bytes.empty() && frame->bytes.size() <= 65'535, "a frame fits the sandbox");
      if (!frame->is_ip) continue;
      const auto source = frame->source.bytes();
      require(!std::ranges::search(frame->bytes, std::span(source).last(4)).empty(),
              "a source comes from its frame");
    }
    require(report.first_unreadable.size() == std::min<std::size_t>(report.unreadable, 5),
            "the first unreadable packets are kept");
    return count;
  });
  return frames.value_or(0) != 0;
}

std::string capture_of(std::uint32_t link_type, const std::string& frame) {
  const auto size = static_cast<std::uint32_t>(frame.size());
  const auto headers = std::bit_cast<std::array<char, 40>>(std::array<std::uint32_t, 10>{
      0xa1b2c3d4, 0x40002, 0, 0, 65'535, link_type, 1'798'221'600, 0, size, size + 100});
  return std::string(headers.data(), headers.size()) + frame;
}

}  // namespace

Target log_lines() {
  const std::string nginx =
      R"({"time_iso8601":"2026-12-25T18:00:00+01:00","remote_addr":"::1","request":"GET / HTTP/1.1",)"
      R"("status":"200","request_time":"0.250","http_authorization":"Bearer k"})";
  const std::string caddy =
      R"({"level":"info","ts":1798221600.5,"logger":"http.log.access","msg":"handled request",)"
      R"("request":{"remote_ip":"192.0.2.1","method":"GET","uri":"/","headers":{"X-Api-Key":["k"],)"
      R"("X-Forwarded-For":["::1","::2"]}},"duration":0.01,"status":200})";
  return {
      "log_lines",
      check_log_line,
      {R"(192.0.2.1 - al [25/Dec/2026:18:00:00 +0000] "GET /a\x22 HTTP/1.1" 200 5 "-" "curl" "::1")",
       R"(example.com:443 2001:db8::1 - "" [01/Jan/2026:00:00:59 -0830] "POST / HTTP/2.0" 404 -)",
       R"(web-1  | 192.0.2.1, 10.0.0.1 - - [25/Dec/2026:18:00:00 +0000] "GET /"a" HTTP/1.1" 200 5 "-" "-" 1 "r" "-" 3ms)",
       R"(<134>Dec 25 18:00:00 haproxy[1]: ::1:80 [25/Dec/2026:18:00:00.114] a b/c 0/0/0/0/0 200 5 {|} "GET /#22 HTTP/1.1")",
       R"([2026-12-25T18:00:00.334Z] "GET / HTTP/1.1" 200 - 0 0 0 - "192.0.2.1" "-" "-" "x" "-")",
       R"(h2 2026-12-25T18:00:00.1Z app/a 192.0.2.1:1 - 0 0 0 200 200 1 1 "GET https://a:443/ HTTP/2.0" "-")",
       R"({"log":"{\"msec\":1798221600.5,\"ip\":\"::1\",\"uri\":\"/\\x22\",\"a\":-}\n"})", nginx,
       caddy, "2026-12-25 18:00:00.123456789Z", "1798221600123"},
      {"\"", "] \"", "\\x", "\\", " HTTP/", "\"-\"", "null", "1e308", "-", "nan", "[]", "{}",
       R"("tier":1,)", "+9959", "29/Feb"}};
}

Target captures() {
  using namespace std::string_literals;
  const std::string ipv4 =
      "\x45\0\0\x28\0\0\0\0\x40\x06\0\0\xc0\0\2\1\xc0\0\2\2"s + std::string(20, 2);
  const std::string ipv6 = "\x60\0\0\0\0\x14\x06\x40"s + std::string(52, 2);
  return {"captures",
          check_capture,
          {capture_of(1, std::string(12, 1) + "\x81\0\0\1\x08\0"s + ipv4), capture_of(101, ipv6),
           capture_of(113, std::string(14, 0) + "\x86\xdd" + ipv6),
           capture_of(276, "\x08\0"s + std::string(18, 0) + ipv4)},
          {"\x81\0"s, "\x88\xa8", "\x86\xdd", "\xff\xff\xff\xff", "\0\0\0\0"s}};
}

}  // namespace headgate::fuzz
