#include <fmt/core.h>

#include <algorithm>

#include "fuzz/targets.hpp"
#include "transport/http/request_reader.hpp"

namespace headgate::fuzz {
namespace {

struct Conversation {
  std::vector<std::string> requests;  // whole ones, written out again
  bool refused = false;
};

std::string written_out(const HttpRequest& request) {
  std::string text = fmt::format("{} {} {}\n", request.method, request.path, request.query);
  for (const auto& [name, value] : request.fields) {
    require(!name.empty() && value.find_first_of("\r\n") == std::string_view::npos,
            "a field has a name and one line");
    text += fmt::format("{}: {}\n", name, value);
  }
  return text.append(request.body);
}

Conversation converse(std::string_view bytes, std::size_t piece_bytes) {
  using Progress = RequestReader::Progress;
  static const HttpOptions kOptions{.max_body_bytes = 1024};
  Conversation conversation;
  RequestReader reader(kOptions);
  HttpRequest request;
  try {
    while (!bytes.empty()) {
      const std::span<char> space = reader.space();
      require(!space.empty(), "there is always room");
      const std::size_t count = bytes.copy(space.data(), std::min(space.size(), piece_bytes));
      bytes.remove_prefix(count);
      reader.received(count);
      for (Progress progress{}; (progress = reader.read(request)) >= Progress::kLast;) {
        require(request.body.size() <= kOptions.max_body_bytes, "a body is within its limit");
        conversation.requests.push_back(written_out(request));
        if (progress == Progress::kLast) return conversation;
      }
    }
  } catch (const HttpError& error) {
    require(error.status >= 400 && error.status < 500, "a refusal blames the client");
    conversation.refused = true;
  }
  return conversation;
}

bool check_connection(std::string_view bytes) {
  const Conversation whole = converse(bytes, bytes.size());
  for (const std::size_t piece_bytes : {1, 13}) {
    require(converse(bytes, piece_bytes).requests == whole.requests,
            "requests do not depend on how their bytes arrive");
  }
  return !whole.requests.empty() && !whole.refused;
}

}  // namespace

Target http_requests() {
  const std::string get = "GET /v1/auth?deny_status=403 HTTP/1.1\r\nX-Forwarded-For: ::1\r\n\r\n";
  const std::string post = "POST /v1/check HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}\r\n";
  const std::string chunked =
      "POST / HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
      "1;a=b\r\n{\r\n1\r\n}\r\n0\r\nTrailer: x\r\n\r\n";
  return {"http_requests",
          check_connection,
          {get, "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
           "POST http://host HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}", post + get, chunked + post,
           "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" + get,
           post + "GET / HTTP/1.1\r\nCookie: " + std::string(2100, 'a') + "\r\n\r\n" + chunked},
          {"\r\n", "\r\n\r\n", "\r\n ", "Content-Length: 1\r\n", "Transfer-Encoding: chunked\r\n",
           "Connection: close\r\n", "0\r\n\r\n", "ffffffffffffffff"}};
}

}  // namespace headgate::fuzz
