#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "transport/http/http.hpp"

namespace headgate {

// Cuts the bytes of one connection into requests. Its memory follows the bytes that have arrived,
// never the lengths that they announce.
class RequestReader {
 public:
  enum class Progress : std::uint8_t {
    kIdle,            // nothing of a request has arrived
    kPartial,         // more bytes are needed
    kExpectContinue,  // likewise, and the client waits for "100 Continue"; reported once
    kLast,            // a whole request, and the connection ends with its answer
    kComplete,        // a whole request
  };

  // The options must outlive it.
  explicit RequestReader(const HttpOptions& options);
  ~RequestReader();

  // Where the next bytes go; never empty. It ends the life of the last request's views.
  std::span<char> space();
  void received(std::size_t bytes);

  // Fills in `request` when one is whole. Throws HttpError, after which nothing on the connection
  // can be trusted.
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
