#include <algorithm>

#include <boost/beast/http/status.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/text.hpp"
#include "transport/http/append.hpp"
#include "transport/http/http.hpp"

namespace headgate {

void append_json(std::string& out, JsonText piece) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(piece.text, is_plain)) {
    out += '"';
    out += piece.text;
    out += '"';
    return;
  }
  // Headers may hold bytes that are not UTF-8, and JSON may not.
  const std::string quoted = boost::json::serialize(boost::json::string_view(piece.text));
  boost::json::error_code error;
  boost::json::parse(quoted, error);
  out += error ? boost::json::serialize(boost::json::string_view(printable(piece.text))) : quoted;
}

std::string_view status_title(int status) {
  return boost::beast::http::obsolete_reason(static_cast<boost::beast::http::status>(status));
}

void HttpResponse::set_problem(int problem_status, std::string_view error, std::string_view detail,
                               std::string_view member, std::optional<std::size_t> index) {
  status = problem_status;
  content_type = "application/problem+json";
  body.clear();
  append(body, R"({"type":"about:blank","title":)", JsonText{status_title(status)}, R"(,"status":)",
         status, R"(,"detail":)", JsonText{detail}, R"(,"error":)", JsonText{error});
  if (!member.empty()) append(body, R"(,"member":)", JsonText{member});
  if (index) append(body, R"(,"index":)", *index);
  body += '}';
}

void HttpResponse::clear() {
  status = 200;
  content_type = {};
  fields.clear();
  body.clear();
}

}  // namespace headgate
