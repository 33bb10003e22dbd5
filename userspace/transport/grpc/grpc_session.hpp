#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "transport/grpc/grpc.hpp"

struct nghttp2_session;

namespace headgate {

// Timeouts are counted in ticks, which costs a call no timer and no look at the clock.
inline constexpr Micros kGrpcTick = std::chrono::milliseconds(250);
// For a handshake, for a request to arrive, and for a client to take part of an answer.
inline constexpr int kGrpcTransferTicks = 40;

inline constexpr std::uint32_t kMaxGrpcCallsPerConnection = 1024;
// Room for a path, a key and a forwarding list that each fill Envoy's largest request head.
inline constexpr std::size_t kMaxGrpcMessageBytes = 512 * 1024;
// Envoy passes on a client's tracing headers.
inline constexpr std::size_t kMaxGrpcHeadBytes = 96 * 1024;

// The value of grpc-timeout, such as "20m". Absent if it is malformed.
std::optional<Micros> parse_grpc_timeout(std::string_view text);

class GrpcSession;

// A call and its HTTP/2 stream. It is free for another once the stream has closed and the handler
// has finished it.
class GrpcStream final : public GrpcCall {
 public:
  void send(std::string_view reply) override;
  void finish(GrpcStatus status, std::string_view detail) override;
  [[nodiscard]] bool should_end() const override;

 private:
  friend class GrpcSession;

  struct Progress {
    std::int32_t id = 0;
    bool open = true;
    bool with_handler = false;
    bool is_post = false;
    bool is_grpc = false;
    bool responding = false;  // the response's head is queued
    bool deferred = false;    // nghttp2 waits to hear of more to send
    std::optional<GrpcStatus> status;
    int ticks_waited = 0;  // for the client
    std::size_t head_bytes = 0;
    std::size_t held_bytes = 0;  // of the thread's budget
    std::size_t sent_bytes = 0;
  };

  GrpcSession* session_ = nullptr;
  std::list<GrpcStream>::iterator place_;
  Progress progress_;
  std::string received_;
  std::string replies_;
  std::string detail_;
};

// What the sessions of one thread share. It bounds what all of its clients together can hold.
struct GrpcThread {
  GrpcHandler handle;
  std::list<GrpcStream> idle_streams;
  std::size_t streams_in_use = 0;
  std::size_t held_bytes = 0;
};

// The server's side of gRPC over HTTP/2, for one connection: bytes in, calls out, bytes out. It has
// no socket and no clock.
class GrpcSession {
 public:
  // `on_change` is called when a handler has given it something to send, or has let go of a call.
  GrpcSession(GrpcThread& thread, std::function<void()> on_change);
  GrpcSession(const GrpcSession&) = delete;
  GrpcSession& operator=(const GrpcSession&) = delete;
  ~GrpcSession();

  void receive(std::string_view bytes);
  // Appends what is ready to be sent, or about 64 KiB of it.
  void produce(std::string& output);
  void tick();

  // RFC 9113, section 6.8: a first GOAWAY asks the client to start no more calls. The second, a
  // round trip later, names the last one that will be answered, so none on its way is lost.
  void shut_down();
  // The connection is gone.
  void abandon();

  // Nothing more is to be read or produced.
  [[nodiscard]] bool has_ended() const;
  // It must not be destroyed meanwhile, unless the handler never runs again.
  [[nodiscard]] bool has_calls_with_handler() const { return with_handler_ != 0; }

 private:
  friend class GrpcStream;
  struct Callbacks;
  enum class Phase : std::uint8_t { kAwaitingSettings, kServing, kGoingAway, kLastCalls };

  void open_stream(std::int32_t id);
  // Counts bytes until the stream is free again. False if they pass a budget.
  bool hold(GrpcStream& stream, std::size_t bytes);
  void add_data(GrpcStream& stream, std::string_view bytes);
  void dispatch(GrpcStream& stream);
  void queue_response(GrpcStream& stream);
  void release_if_done(GrpcStream& stream);
  void enter(Phase phase);
  void send_last_goaway();

  GrpcThread& thread_;
  std::function<void()> on_change_;
  nghttp2_session* session_ = nullptr;  // null once abandoned
  std::list<GrpcStream> streams_;
  std::size_t with_handler_ = 0;
  std::size_t held_bytes_ = 0;
  Phase phase_ = Phase::kAwaitingSettings;
  int ticks_in_phase_ = 0;  // while serving: since the last call
};

}  // namespace headgate
