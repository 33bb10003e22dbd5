#include "cli/control_client.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <limits>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/span_body.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include "config/secrets.hpp"

namespace headgate::cli {
namespace {

namespace http = boost::beast::http;
using UnixSocket = boost::asio::local::stream_protocol::socket;

void connect_to_daemon(UnixSocket& socket, const Invocation& invocation) {
  std::filesystem::path path = invocation.paths.socket;
  // A user with no daemon of their own means the system's.
  std::error_code unknown;
  if (!invocation.has("socket") && !std::filesystem::exists(path, unknown)) path = kSystemSocket;

  boost::system::error_code error;
  if (!socket.connect(path.native(), error)) return;
  if (error == boost::system::errc::permission_denied) {
    throw std::runtime_error(fmt::format(
        "cannot open {}: only root and the daemon's group may; try sudo", path.native()));
  }
  const std::vector<std::string> given = invocation.values("socket");
  throw NoDaemon(fmt::format(
      "no daemon answers at {} ({}); start one with `headgate run`, or give --socket",
      config::path_unless_secret(given.empty() ? path.native() : given.back()), error.message()));
}

[[noreturn]] void throw_problem(http::status status, const json::object& problem) {
  const std::string detail = text_of(problem.at("detail"));
  if (const auto* index = problem.if_contains("index"))
    throw BadElement(detail, index->to_number<std::size_t>());
  if (status == http::status::unprocessable_entity) throw InputError::relayed(detail);
  if (status == http::status::bad_request) throw InputError(detail);
  if (status == http::status::conflict) throw Conflict(detail);
  throw std::runtime_error(detail);
}

json::value parse_daemon_answer(std::string_view body) {
  json::parse_options options;
  options.allow_invalid_utf8 = true;
  return json::parse(body, {}, options);
}

}  // namespace

json::value ask_daemon(const Invocation& invocation, std::string_view method,
                       const std::string& target, const json::value& body) {
  return parse_daemon_answer(exchange_with_daemon(invocation, method, target,
                                                  body.is_null() ? "" : json::serialize(body)));
}

std::string exchange_with_daemon(const Invocation& invocation, std::string_view method,
                                 const std::string& target, std::string_view body) {
  constexpr unsigned kHttp11 = 11;
  http::request<http::span_body<const char>> request(http::string_to_verb(method), target, kHttp11);
  request.set(http::field::host, "headgate");
  request.body() = {body.data(), body.size()};
  request.prepare_payload();

  boost::asio::io_context context;
  UnixSocket socket(context);
  connect_to_daemon(socket, invocation);
  // A daemon that refuses a request early still answers, so only the read decides.
  boost::system::error_code error;
  http::write(socket, request, error);
  boost::beast::flat_buffer buffer;
  http::response_parser<http::string_body> parser;
  parser.body_limit(std::numeric_limits<std::uint64_t>::max());
  http::read(socket, buffer, parser, error);
  if (error) {
    throw std::runtime_error(fmt::format(
        "the daemon did not answer: {}{}", error.message(),
        request.method() == http::verb::get ? "" : "; it may have made the change all the same"));
  }

  if (parser.get().result() != http::status::ok)
    throw_problem(parser.get().result(), parse_daemon_answer(parser.get().body()).as_object());
  return std::move(parser.get().body());
}

std::string url_escaped(std::string_view text) {
  return boost::urls::encode(text, boost::urls::unreserved_chars);
}

}  // namespace headgate::cli
