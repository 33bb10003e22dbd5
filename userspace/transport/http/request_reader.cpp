#include "transport/http/request_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include <boost/beast/http/basic_parser.hpp>

#include "base/text.hpp"

namespace headgate {
namespace {

namespace http = boost::beast::http;
using BeastError = boost::beast::error_code;
using BeastText = boost::beast::string_view;

constexpr std::size_t kFirstBufferBytes = 2048;
constexpr std::size_t kLeastHeadSpaceBytes = 1024;
constexpr std::size_t kLeastBodySpaceBytes = 16 * 1024;
constexpr std::size_t kKeptBodyBytes = 16 * 1024;
// A chunk's size line, or the trailer.
constexpr std::size_t kMaxChunkFramingBytes = 8 * 1024;

// Text in a head, by position, since the buffer may move while the rest arrives.
struct Extent {
  std::uint32_t offset = 0;
  std::uint32_t size = 0;

  [[nodiscard]] std::string_view in(const char* head) const { return {head + offset, size}; }
};

struct ParsedRequest {
  Extent method;
  Extent target;
  std::vector<std::pair<Extent, Extent>> fields;
  std::string body;
  bool http_1_0 = false;
  bool expects_continue = false;

  void clear() {
    fields.clear();
    body.clear();
    if (body.capacity() > kKeptBodyBytes) body.shrink_to_fit();
    expects_continue = false;
  }
};

[[noreturn]] void refuse_malformed(std::string_view why) {
  throw HttpError(400, "malformed_request",
                  fmt::format("The request is not valid HTTP/1.1: {}.", why));
}

[[noreturn]] void refuse_large_head() {
  throw HttpError(431, "head_too_large",
                  fmt::format("The request's head is over the limit of {} bytes or {} fields.",
                              kMaxHeadBytes, kMaxHeadFields));
}

[[noreturn]] void refuse_large_body(std::size_t limit_bytes) {
  throw HttpError(413, "body_too_large",
                  fmt::format("The request's body is over the limit of {} bytes.", limit_bytes));
}

// A client that takes the server for a proxy sends a whole URL.
std::string_view without_origin(std::string_view target) {
  if (target.starts_with('/')) return target;
  const std::size_t host_at = target.find("://");
  if (host_at == std::string_view::npos) return target;
  return target.substr(std::min(target.find_first_of("/?", host_at + 3), target.size()));
}

// Beast's parser with no message behind it: it copies nothing but the body.
class RequestParser final : public http::basic_parser<true> {
 public:
  RequestParser(ParsedRequest& parsed, std::size_t max_body_bytes)
      : parsed_(parsed), max_body_bytes_(max_body_bytes) {
    header_limit(kMaxHeadBytes);
    body_limit(boost::none);
  }

  // `bytes` starts with the head. Returns how far the parser has come in it.
  std::size_t parse(std::string_view bytes, std::size_t from, BeastError& error) {
    bytes_ = bytes;
    return from + put(boost::asio::buffer(bytes.substr(from)), error);
  }

 private:
  [[nodiscard]] Extent locate(BeastText text) const {
    // The parser unfolds a value that spans lines into a buffer of its own.
    const std::less<const char*> before;
    if (before(text.data(), bytes_.data()) || before(bytes_.data() + bytes_.size(), text.data())) {
      refuse_malformed("a field is folded over several lines");
    }
    return {static_cast<std::uint32_t>(text.data() - bytes_.data()),
            static_cast<std::uint32_t>(text.size())};
  }

  void on_request_impl(http::verb /*verb*/, BeastText method, BeastText target, int version,
                       BeastError& /*error*/) override {
    parsed_.method = locate(method);
    parsed_.target = locate(without_origin(target));
    parsed_.http_1_0 = version == 10;
  }

  void on_field_impl(http::field known, BeastText name, BeastText value,
                     BeastError& /*error*/) override {
    if (is_header_done()) return;  // a trailer must not pass for a header
    if (parsed_.fields.size() == kMaxHeadFields) refuse_large_head();
    parsed_.fields.emplace_back(locate(name), locate(value));
    if (known == http::field::expect) {
      parsed_.expects_continue = !parsed_.http_1_0 && equal_ignoring_case(value, "100-continue");
    } else if (known == http::field::transfer_encoding && !equal_ignoring_case(value, "chunked")) {
      refuse_malformed("the only Transfer-Encoding understood is chunked");
    }
  }

  void on_chunk_header_impl(std::uint64_t size, BeastText /*extensions*/,
                            BeastError& /*error*/) override {
    if (size > max_body_bytes_ - parsed_.body.size()) refuse_large_body(max_body_bytes_);
  }

  std::size_t on_body_impl(BeastText part, BeastError& /*error*/) override {
    parsed_.body.append(part.data(), part.size());
    return part.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*remain*/, BeastText part,
                                 BeastError& error) override {
    return on_body_impl(part, error);
  }

  void on_response_impl(int, BeastText, int, BeastError&) override {}
  void on_header_impl(BeastError&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, BeastError&) override {}
  void on_finish_impl(BeastError&) override {}

  ParsedRequest& parsed_;
  std::size_t max_body_bytes_;
  std::string_view bytes_;
};

}  // namespace

// The buffer holds: finished requests, the current head, body bytes that have been copied out,
// bytes not yet parsed, and free space.
struct RequestReader::State {
  const HttpOptions& options;
  std::vector<char> buffer = std::vector<char>(kFirstBufferBytes);
  std::size_t head_at = 0;
  std::size_t head_bytes = 0;  // parsed so far
  std::size_t unparsed_at = 0;
  std::size_t free_at = 0;
  ParsedRequest parsed;
  std::optional<RequestParser> parser;  // absent between requests

  void make_space(std::size_t least_bytes) {
    const std::size_t unparsed_bytes = free_at - unparsed_at;
    std::memmove(buffer.data(), buffer.data() + head_at, head_bytes);
    std::memmove(buffer.data() + head_bytes, buffer.data() + unparsed_at, unparsed_bytes);
    head_at = 0;
    unparsed_at = head_bytes;
    free_at = head_bytes + unparsed_bytes;
    if (buffer.size() - free_at < least_bytes) {
      buffer.resize(std::max(2 * buffer.size(), free_at + least_bytes));
    }
  }

  // False when the parser needs more bytes.
  bool parse_some() {
    BeastError error;
    unparsed_at = head_at + parser->parse({buffer.data() + head_at, free_at - head_at},
                                          unparsed_at - head_at, error);
    if (!error) return true;
    if (error == http::error::need_more) return false;
    if (error == http::error::header_limit) refuse_large_head();
    refuse_malformed(error.message());
  }

  bool begin_request() {
    // Some clients send a spare line break after a body.
    while (unparsed_at < free_at && (buffer[unparsed_at] == '\r' || buffer[unparsed_at] == '\n')) {
      ++unparsed_at;
    }
    if (unparsed_at == free_at) unparsed_at = free_at = 0;
    head_at = unparsed_at;
    head_bytes = 0;
    parsed.clear();
    if (free_at == 0) return false;
    parser.emplace(parsed, options.max_body_bytes);
    return true;
  }

  bool read_head() {
    const bool whole = parse_some();
    head_bytes = unparsed_at - head_at;
    if ((whole ? head_bytes : free_at - head_at) > kMaxHeadBytes) refuse_large_head();
    return whole;
  }

  bool read_body() {
    if (const auto announced = parser->content_length(); announced > options.max_body_bytes) {
      if (options.bulk_path.empty() || path() != options.bulk_path)
        refuse_large_body(options.max_body_bytes);
      if (announced > options.max_bulk_body_bytes) refuse_large_body(options.max_bulk_body_bytes);
    }
    // Beast asserts that it is given as much as "0\r\n\r\n", which any chunked body has left.
    const std::size_t least_bytes = parser->chunked() ? 5 : 1;
    while (!parser->is_done() && free_at - unparsed_at >= least_bytes && parse_some()) {
    }
    if (!parser->is_done() && free_at - unparsed_at > kMaxChunkFramingBytes) {
      refuse_malformed("a chunk's size line or trailer is too long");
    }
    return parser->is_done();
  }

  [[nodiscard]] std::string_view target() const { return parsed.target.in(&buffer[head_at]); }
  [[nodiscard]] std::string_view path() const { return target().substr(0, target().find('?')); }

  // A small body that came with its head is read as usual, which keeps the connection open.
  [[nodiscard]] bool skips_body() const {
    const std::string_view without_parameters = path().substr(0, path().find(';'));
    if (without_parameters.empty() || without_parameters != options.bodiless_path) return false;
    const auto announced = parser->content_length();
    return !announced || *announced > std::min(free_at - unparsed_at, options.max_body_bytes);
  }

  void fill_in(HttpRequest& request) {
    const char* head = &buffer[head_at];
    const std::size_t mark = target().find('?');
    request.method = parsed.method.in(head);
    request.path = target().substr(0, mark);
    request.query = mark == std::string_view::npos ? "" : target().substr(mark + 1);
    request.fields.clear();
    for (const auto& [name, value] : parsed.fields) {
      request.fields.push_back({name.in(head), value.in(head)});
    }
    request.body = parsed.body;
  }
};

RequestReader::RequestReader(const HttpOptions& options) : state_(new State{.options = options}) {}

RequestReader::~RequestReader() = default;

std::span<char> RequestReader::space() {
  State& state = *state_;
  const bool in_body = state.parser && state.parser->is_header_done();
  const std::size_t least_bytes = in_body ? kLeastBodySpaceBytes : kLeastHeadSpaceBytes;
  if (state.buffer.size() - state.free_at < least_bytes) state.make_space(least_bytes);
  return std::span(state.buffer).subspan(state.free_at);
}

void RequestReader::received(std::size_t bytes) { state_->free_at += bytes; }

RequestReader::Progress RequestReader::read(HttpRequest& request) {
  State& state = *state_;
  if (!state.parser && !state.begin_request()) return Progress::kIdle;
  if (!state.parser->is_header_done()) {
    if (!state.read_head()) return Progress::kPartial;
    if (state.options.check_head && !state.parser->is_done()) {
      state.fill_in(request);
      state.options.check_head(request);
    }
  }
  if (!state.parser->is_done() && !state.skips_body() && !state.read_body()) {
    return std::exchange(state.parsed.expects_continue, false) ? Progress::kExpectContinue
                                                               : Progress::kPartial;
  }
  // After a body that was not read, nobody can say where the next request starts.
  const bool last = !state.parser->is_done() || !state.parser->keep_alive();
  state.fill_in(request);
  state.parser.reset();
  return last ? Progress::kLast : Progress::kComplete;
}

std::string RequestReader::take_body() { return std::exchange(state_->parsed.body, {}); }

bool RequestReader::is_http_1_0() const { return state_->parsed.http_1_0; }

}  // namespace headgate
