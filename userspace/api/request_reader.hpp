#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "api/http.hpp"

namespace headgate {

// A request that cannot be read. Nothing after it on the connection can be trusted either.
class UnreadableRequest : public std::runtime_error {
 public:
  UnreadableRequest(int status, std::string_view error, const std::string& detail)
      : std::runtime_error(detail), status_(status), error_(error) {}
  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] std::string_view error() const { return error_; }

 private:
  int status_;
  std::string_view error_;  // a literal
};

// Cuts the bytes of one connection into requests. Its memory follows the bytes that have arrived,
// never the lengths that they announce.
class RequestReader {
 public:
  enum class Progress : std::uint8_t {
    kIdle,           // nothing of a request has arrived
    kPartial,        // more bytes are needed
    kAwaitsConsent,  // likewise, and the client waits for "100 Continue"; reported once
    kLast,           // a whole request, and the connection ends with its answer
    kComplete,       // a whole request
  };

  // The options must outlive it.
  explicit RequestReader(const HttpOptions& options);
  ~RequestReader();

  // Where the next bytes go; never empty. It ends the life of the last request's views.
  std::span<char> space();
  void received(std::size_t bytes);

  // Fills in `request` when one is whole. Throws UnreadableRequest.
  Progress read(HttpRequest& request);

  // Of the last request.
  std::string take_body();

  // Whether the last request was HTTP/1.0, whose clients must be told that a connection stays open.
  [[nodiscard]] bool is_http_1_0() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
