#include "transport/grpc/rate_limit_server.hpp"

#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <thread>

#include "base/text.hpp"
// One translation unit, so that gRPC's headers are compiled once.
#include "rate_limit.grpc.pb.cc"
#include "rate_limit.pb.cc"

namespace headgate {
namespace {

namespace rls = envoy::service::ratelimit::v3;
using WireLimit = rls::RateLimitResponse::RateLimit;

// Room for a path, a key and a forwarding list that each fill Envoy's largest request head.
constexpr int kMaxMessageBytes = 512 * 1024;
constexpr int kMaxCallsPerConnection = 1024;
constexpr int kIdleTimeoutMs = 3'600'000;
constexpr int kHandshakeTimeoutMs = 10'000;
constexpr std::size_t kMaxBufferBytes = 128 * 1024 * 1024;
// Calls that a thread stands ready to take, so that a burst does not queue behind one.
constexpr int kCallsAwaitedPerThread = 32;
constexpr auto kGraceAtShutdown = std::chrono::milliseconds(500);

WireLimit::Unit unit_of_window(std::int64_t seconds) {
  constexpr std::int64_t kDay = 86'400;
  switch (seconds) {
    case 1:
      return WireLimit::SECOND;
    case 60:
      return WireLimit::MINUTE;
    case 3600:
      return WireLimit::HOUR;
    case kDay:
      return WireLimit::DAY;
    case 7 * kDay:
      return WireLimit::WEEK;
    case 30 * kDay:
      return WireLimit::MONTH;
    case 365 * kDay:
      return WireLimit::YEAR;
    default:
      return WireLimit::UNKNOWN;
  }
}

std::uint32_t saturated(std::int64_t count) {
  return static_cast<std::uint32_t>(
      std::min<std::int64_t>(count, std::numeric_limits<std::uint32_t>::max()));
}

void add_wire_headers(rls::RateLimitResponse& response, std::string_view lines) {
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n') + 1);
    const std::size_t colon = line.find(':');
    auto& header = *response.add_response_headers_to_add();
    header.set_key(lowercase(line.substr(0, colon)));
    header.set_value(std::string(trim(line.substr(colon + 1))));
    lines.remove_prefix(line.size());
  }
}

// gRPC's callback interface would be shorter, but its threads nap for 100 ms when they have been
// idle, and Envoy waits for 20.
struct CallQueue {
  rls::RateLimitService::AsyncService* service = nullptr;
  std::unique_ptr<grpc::ServerCompletionQueue> events;
  RateLimitServer::Handler handle;
  std::thread thread;
};

// gRPC owns it, as the tag of two events: the request has come, and the response has gone.
class WireCall final : public RateLimitCall {
 public:
  static void await(CallQueue& queue) {
    auto* call = new WireCall(queue);
    queue.service->RequestShouldRateLimit(&call->context_, &call->request_, &call->writer_,
                                          queue.events.get(), queue.events.get(), call);
  }

  void on_event(bool succeeded) {
    if (answered_ || !succeeded) {
      delete this;
      return;
    }
    // The server cannot finish shutting down while this call is open, so the queue still works.
    await(queue_);
    read_query();
    queue_.handle(*this);
  }

  void answer(const RateLimitVerdict& verdict) override {
    rls::RateLimitResponse response;
    response.set_overall_code(verdict.over_limit ? rls::RateLimitResponse::OVER_LIMIT
                                                 : rls::RateLimitResponse::OK);
    rls::RateLimitResponse::DescriptorStatus status;
    status.set_code(response.overall_code());
    if (const auto& limit = verdict.status) {
      status.mutable_current_limit()->set_name(printable(limit->name));
      status.mutable_current_limit()->set_requests_per_unit(saturated(limit->quota));
      status.mutable_current_limit()->set_unit(unit_of_window(limit->window_seconds));
      status.set_limit_remaining(saturated(limit->remaining));
      status.mutable_duration_until_reset()->set_seconds(limit->reset_seconds);
    }
    for (int i = 0; i < request_.descriptors_size(); ++i) *response.add_statuses() = status;
    add_wire_headers(response, verdict.header_lines);
    response.set_raw_body(verdict.body);
    answered_ = true;
    writer_.Finish(response, grpc::Status::OK, this);
  }

  void fail(Fault fault, const std::string& message) override {
    const auto code = fault == Fault::kInvalidArgument   ? grpc::StatusCode::INVALID_ARGUMENT
                      : fault == Fault::kUnauthenticated ? grpc::StatusCode::UNAUTHENTICATED
                                                         : grpc::StatusCode::INTERNAL;
    answered_ = true;
    writer_.FinishWithError({code, message}, this);
  }

 private:
  explicit WireCall(CallQueue& queue) : queue_(queue) {}

  void read_query() {
    for (const auto& descriptor : request_.descriptors()) {
      auto& read = query.descriptors.emplace_back();
      for (const auto& entry : descriptor.entries()) {
        read.entries.emplace_back(entry.key(), entry.value());
      }
      if (descriptor.has_hits_addend()) read.hits_addend = descriptor.hits_addend().value();
      read.negative_hits = descriptor.is_negative_hits();
    }
    query.hits_addend = request_.hits_addend();
    const auto& metadata = context_.client_metadata();
    if (const auto token = metadata.find("headgate-token"); token != metadata.end()) {
      query.token = {token->second.data(), token->second.size()};
    }
    if (context_.deadline() != std::chrono::system_clock::time_point::max()) {
      query.deadline = std::chrono::floor<Micros>(context_.deadline());
    }
  }

  CallQueue& queue_;
  grpc::ServerContext context_;
  rls::RateLimitRequest request_;
  grpc::ServerAsyncResponseWriter<rls::RateLimitResponse> writer_{&context_};
  // gRPC's queue orders the answer before the deletion too, but where ThreadSanitizer cannot see.
  std::atomic<bool> answered_ = false;
};

std::shared_ptr<grpc::ServerCredentials> credentials_for(const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->key_pem, tls->certificate_pem});
  return grpc::SslServerCredentials(options);
}

}  // namespace

struct RateLimitServer::State {
  rls::RateLimitService::AsyncService service;
  std::vector<CallQueue> queues;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance;
  std::unique_ptr<grpc::Server> server;
};

RateLimitServer::RateLimitServer(std::vector<Handler> handlers,
                                 const std::optional<TlsIdentity>& tls)
    : state_(std::make_unique<State>()) {
  grpc::ServerBuilder builder;
  builder.RegisterService(&state_->service)
      .SetMaxReceiveMessageSize(kMaxMessageBytes)
      .SetResourceQuota(grpc::ResourceQuota().Resize(kMaxBufferBytes))
      .AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection)
      .AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleTimeoutMs)
      .AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMs);
  // The daemon binds its listeners while it has privileges and no threads, which gRPC cannot do.
  state_->entrance = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      credentials_for(tls));
  for (Handler& handler : handlers) {
    state_->queues.push_back({&state_->service, builder.AddCompletionQueue(), std::move(handler)});
  }
  state_->server = builder.BuildAndStart();
  if (!state_->server) throw std::runtime_error("cannot start the gRPC server");

  for (CallQueue& queue : state_->queues) {
    for (int i = 0; i < kCallsAwaitedPerThread; ++i) WireCall::await(queue);
    queue.thread = std::thread([&queue] {
      void* tag = nullptr;
      bool succeeded = false;
      while (queue.events->Next(&tag, &succeeded)) static_cast<WireCall*>(tag)->on_event(succeeded);
    });
  }
}

RateLimitServer::~RateLimitServer() {
  state_->server->Shutdown(std::chrono::system_clock::now() + kGraceAtShutdown);
  for (CallQueue& queue : state_->queues) {
    queue.events->Shutdown();
    queue.thread.join();
  }
}

void RateLimitServer::adopt(FileDescriptor connection) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
  parameters.fd = connection.release();
  state_->entrance->HandleNewConnection(&parameters);
}

}  // namespace headgate
