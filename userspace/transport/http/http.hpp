#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/event_loop.hpp"
#include "base/file_descriptor.hpp"
#include "net/listener.hpp"

namespace headgate {

struct HttpField {
  std::string_view name;
  std::string_view value;
};

// The views last until the exchange is finished.
struct HttpRequest {
  std::string_view method;
  std::string_view path;   // as sent
  std::string_view query;  // as sent, without the "?"
  std::vector<HttpField> fields;
  std::string_view body;
};

struct HttpResponse {
  int status = 200;
  std::string_view content_type;  // a literal
  std::string fields;             // whole lines, each ending in CRLF
  std::string body;

  // Makes this an application/problem+json answer. `member` names the input that is at fault,
  // and `index` the element of a list.
  void set_problem(int problem_status, std::string_view error, std::string_view detail,
                   std::string_view member = {}, std::optional<std::size_t> index = {});
  // Keeps the memory, for the next answer.
  void clear();
};

// A refusal, which becomes a problem+json answer.
class HttpError : public std::runtime_error {
 public:
  // `error_code` is a literal.
  HttpError(int http_status, std::string_view error_code, const std::string& detail)
      : std::runtime_error(detail), status(http_status), code(error_code) {}

  static HttpError invalid(const std::string& detail) { return {400, "invalid_request", detail}; }
  static HttpError not_found(const std::string& detail) { return {404, "not_found", detail}; }

  int status;
  std::string_view code;
  std::string_view fields;           // a literal of whole header lines
  std::optional<std::size_t> index;  // the element at fault, in a request that lists many
};

// "Not Found" for 404.
std::string_view status_title(int status);

// One request and its answer. It stays valid until it is finished, even if the client has left.
class HttpExchange {
 public:
  HttpRequest request;
  HttpResponse response;
  // May be set before finish(). It is called if the client turns out to have hung up before the
  // response reached it.
  std::function<void()> if_undelivered;

  // For a handler that wants to free a large body early. It empties `request.body`.
  virtual std::string take_body() = 0;

  // For asking the kernel who the peer is.
  virtual int socket() = 0;

  // Sends the response after the delay. Call it once, on the thread of the exchange's loop.
  virtual void finish(Micros delay) = 0;
  void finish() { finish(Micros::zero()); }

 protected:
  ~HttpExchange() = default;
};

struct HttpWorker {
  EventLoop* loop = nullptr;
  // If it throws, it must not have kept the exchange: the server answers 500.
  std::function<void(HttpExchange&)> handle;
};

// Gateways pass on all of a client's headers, cookies included.
inline constexpr std::size_t kMaxHeadBytes = 64 * 1024;
inline constexpr std::size_t kMaxHeadFields = 256;

struct HttpOptions {
  std::size_t max_body_bytes = 64 * 1024;
  // A request for this path, if it announces its length, may have a larger body.
  std::string bulk_path;
  std::size_t max_bulk_body_bytes = 0;
  std::optional<TlsIdentity> tls;
  std::size_t max_connections = 10'000;
  // Longer than gateways keep an idle connection, so that they are the ones to close it.
  Micros idle_timeout = std::chrono::seconds(180);
  // For a request to arrive (renewed by each 64 KiB), and for a client to take part of an answer.
  // The time that a handler takes does not count.
  Micros transfer_timeout = std::chrono::seconds(10);
  // Requests for this path are handled without waiting for their body. A gateway may announce the
  // body of the request that it asks about, and never send it.
  std::string bodiless_path;
  // Sees the head of a request that has a body, before any of the body is stored or invited. It
  // throws HttpError to refuse the request, which ends the connection.
  std::function<void(const HttpRequest& head)> check_head;
};

// Throws InputError if the certificate or key cannot be used.
void validate_tls(const TlsIdentity& identity);

// Serves HTTP/1.1 on one listener, spreading connections over the workers. Make it before their
// loops run, and destroy it after they have stopped for good.
class HttpServer {
 public:
  HttpServer(FileDescriptor listener, std::vector<HttpWorker> workers, const HttpOptions& options);
  ~HttpServer();

  // For connections made from now on. Any thread may call.
  void set_tls(const TlsIdentity& identity);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
