#include "transport/grpc/grpc_session.hpp"

#include <fmt/format.h>
#include <nghttp2/nghttp2.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <memory>
#include <new>
#include <utility>

#include <boost/endian/conversion.hpp>

#include "base/number.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

constexpr std::size_t kPrefixBytes = 5;  // a flag for compression, and the message's length
constexpr std::size_t kMaxStreamsPerThread = 65'536;
constexpr std::size_t kMaxHeldBytesPerThread = 64 << 20;
constexpr std::size_t kMaxHeldBytesPerConnection = 8 << 20;
// A stream keeps buffers of this size for its next call, and no budget refuses a call so small.
constexpr std::size_t kKeptBytes = 1024;
constexpr std::size_t kProducedBytes = 64 * 1024;
constexpr std::int32_t kConnectionWindowBytes = 4 << 20;
// Envoy cancels each call that times out, and may cancel all at once. Beyond this it gets GOAWAY.
constexpr std::uint64_t kMaxResetsPerSecond = 2 * kMaxGrpcCallsPerConnection;
constexpr int kIdleTicks = std::chrono::hours(1) / kGrpcTick;
constexpr int kRoundTripTicks = 4;

// nghttp2 copies neither part, so both must be literals.
nghttp2_nv literal_field(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(),
          NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

nghttp2_nv copied_field(std::string_view name, std::string_view value) {
  nghttp2_nv field = literal_field(name, value);
  field.flags = NGHTTP2_NV_FLAG_NO_COPY_NAME;
  return field;
}

std::string_view text_of_bytes(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

// grpc-message is percent-encoded.
std::string encode_detail(std::string_view detail) {
  std::string encoded;
  for (const char letter : trim(detail)) {
    if (letter >= ' ' && letter <= '~' && letter != '%') {
      encoded += letter;
    } else {
      fmt::format_to(std::back_inserter(encoded), "%{:02X}", static_cast<std::uint8_t>(letter));
    }
  }
  return encoded;
}

void clear_for_reuse(std::string& buffer) {
  buffer.clear();
  if (buffer.capacity() > kKeptBytes) buffer.shrink_to_fit();
}

}  // namespace

std::optional<Micros> parse_grpc_timeout(std::string_view text) {
  constexpr std::string_view kUnits = "HMSmun";
  constexpr std::array<std::int64_t, 5> kUnitsUs{3'600'000'000, 60'000'000, 1'000'000, 1000, 1};
  if (text.size() < 2 || text.size() > 9) return std::nullopt;
  const auto count = parse_number<std::uint32_t>(text.substr(0, text.size() - 1));
  const std::size_t unit = kUnits.find(text.back());
  if (!count || unit == std::string_view::npos) return std::nullopt;
  return Micros(unit < kUnitsUs.size() ? *count * kUnitsUs[unit] : *count / 1000);
}

// nghttp2 is C, so no exception may pass through these.
struct GrpcSession::Callbacks {
  static GrpcSession& self(void* user) { return *static_cast<GrpcSession*>(user); }
  static GrpcStream* stream_of(nghttp2_session* session, std::int32_t id) {
    return static_cast<GrpcStream*>(nghttp2_session_get_stream_user_data(session, id));
  }

  static int on_begin_headers(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                              void* user) noexcept {
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) self(user).open_stream(frame->hd.stream_id);
    return 0;
  }

  static int on_header(nghttp2_session* session, const nghttp2_frame* frame,
                       const std::uint8_t* name_bytes, std::size_t name_size,
                       const std::uint8_t* value_bytes, std::size_t value_size,
                       std::uint8_t /*flags*/, void* user) noexcept {
    constexpr std::size_t kOverheadBytes = 32;  // as SETTINGS_MAX_HEADER_LIST_SIZE counts
    GrpcStream* stream = stream_of(session, frame->hd.stream_id);
    if (stream == nullptr) return 0;
    GrpcStream::Progress& progress = stream->progress_;
    progress.head_bytes += name_size + value_size + kOverheadBytes;
    if (progress.head_bytes > kMaxGrpcHeadBytes) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    const std::string_view name = text_of_bytes(name_bytes, name_size);
    const std::string_view value = text_of_bytes(value_bytes, value_size);
    if (name == ":path") {
      stream->method = value.substr(0, kKeptBytes);
    } else if (name == ":method") {
      progress.is_post = value == "POST";
    } else if (name == "content-type") {
      progress.is_grpc = value.starts_with("application/grpc");
    } else if (name == "grpc-timeout") {
      stream->timeout = parse_grpc_timeout(value);
    } else if (name == "headgate-token") {
      if (!self(user).hold(*stream, value.size())) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
      stream->token = value;
    }
    return 0;
  }

  static int on_data(nghttp2_session* session, std::uint8_t /*flags*/, std::int32_t id,
                     const std::uint8_t* bytes, std::size_t size, void* user) noexcept {
    if (GrpcStream* stream = stream_of(session, id))
      self(user).add_data(*stream, text_of_bytes(bytes, size));
    return 0;
  }

  static int on_frame(nghttp2_session* session, const nghttp2_frame* frame, void* user) noexcept {
    GrpcSession& owner = self(user);
    switch (frame->hd.type) {
      case NGHTTP2_HEADERS:
      case NGHTTP2_DATA:
        if ((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) == 0) break;
        if (GrpcStream* stream = stream_of(session, frame->hd.stream_id)) owner.dispatch(*stream);
        break;
      case NGHTTP2_SETTINGS:
        if (owner.phase_ == Phase::kAwaitingSettings) owner.enter(Phase::kServing);
        break;
      case NGHTTP2_PING:
        if ((frame->hd.flags & NGHTTP2_FLAG_ACK) != 0) owner.send_last_goaway();
        break;
      default:
        break;
    }
    return 0;
  }

  // Queued at once, the PING would overtake the GOAWAY whose arrival it is to confirm.
  static int on_frame_sent(nghttp2_session* session, const nghttp2_frame* frame,
                           void* user) noexcept {
    if (frame->hd.type == NGHTTP2_GOAWAY && self(user).phase_ == Phase::kGoingAway)
      nghttp2_submit_ping(session, NGHTTP2_FLAG_NONE, nullptr);
    return 0;
  }

  static int on_stream_close(nghttp2_session* session, std::int32_t id, std::uint32_t /*error*/,
                             void* user) noexcept {
    if (GrpcStream* stream = stream_of(session, id)) {
      stream->progress_.open = false;
      self(user).release_if_done(*stream);
    }
    return 0;
  }

  static ssize_t read_replies(nghttp2_session* session, std::int32_t id, std::uint8_t* buffer,
                              std::size_t room, std::uint32_t* flags, nghttp2_data_source* source,
                              void* /*user*/) noexcept {
    GrpcStream& stream = *static_cast<GrpcStream*>(source->ptr);
    GrpcStream::Progress& progress = stream.progress_;
    const std::size_t size =
        stream.replies_.copy(reinterpret_cast<char*>(buffer), room, progress.sent_bytes);
    progress.sent_bytes += size;
    if (progress.status && progress.sent_bytes == stream.replies_.size()) {
      *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
      const std::string status = std::to_string(static_cast<int>(*progress.status));
      const std::array trailers{copied_field("grpc-status", status),
                                copied_field("grpc-message", stream.detail_)};
      nghttp2_submit_trailer(session, id, trailers.data(), stream.detail_.empty() ? 1 : 2);
    } else if (size == 0) {
      progress.deferred = true;
      return NGHTTP2_ERR_DEFERRED;
    }
    return static_cast<ssize_t>(size);
  }

  static nghttp2_session* new_session(GrpcSession& owner) {
    nghttp2_session_callbacks* table = nullptr;
    nghttp2_option* options = nullptr;
    nghttp2_session* session = nullptr;
    if (nghttp2_session_callbacks_new(&table) == 0 && nghttp2_option_new(&options) == 0) {
      nghttp2_session_callbacks_set_on_begin_headers_callback(table, on_begin_headers);
      nghttp2_session_callbacks_set_on_header_callback(table, on_header);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(table, on_data);
      nghttp2_session_callbacks_set_on_frame_recv_callback(table, on_frame);
      nghttp2_session_callbacks_set_on_frame_send_callback(table, on_frame_sent);
      nghttp2_session_callbacks_set_on_stream_close_callback(table, on_stream_close);
      nghttp2_option_set_no_closed_streams(options, 1);
      nghttp2_option_set_stream_reset_rate_limit(options, kMaxResetsPerSecond, kMaxResetsPerSecond);
      nghttp2_session_server_new2(&session, table, &owner, options);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(table);
    if (session == nullptr) throw std::bad_alloc();
    return session;
  }
};

void GrpcStream::send(std::string_view reply) {
  if (!progress_.open) return;
  std::array<unsigned char, kPrefixBytes> prefix{};
  boost::endian::store_big_u32(&prefix[1], static_cast<std::uint32_t>(reply.size()));
  replies_.append(text_of_bytes(prefix.data(), prefix.size())).append(reply);
  // The work is done, so it goes out in any case. Further requests find the budget spent.
  session_->hold(*this, reply.size());
  session_->queue_response(*this);
  session_->on_change_();
}

void GrpcStream::finish(GrpcStatus status, std::string_view detail) {
  progress_.status = status;
  progress_.ticks_waited = 0;
  if (!detail.empty()) detail_ = encode_detail(detail);
  if (progress_.open) session_->queue_response(*this);
  if (std::exchange(progress_.with_handler, false)) --session_->with_handler_;
  session_->on_change_();
  session_->release_if_done(*this);
}

bool GrpcStream::should_end() const {
  return !progress_.open || session_->phase_ > GrpcSession::Phase::kServing;
}

GrpcSession::GrpcSession(GrpcThread& thread, std::function<void()> on_change)
    : thread_(thread), on_change_(std::move(on_change)), session_(Callbacks::new_session(*this)) {
  const auto settings = std::to_array<nghttp2_settings_entry>(
      {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxGrpcCallsPerConnection},
       {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, kMaxGrpcHeadBytes},
       {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 2 * kMaxGrpcMessageBytes},
       {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}});
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kConnectionWindowBytes);
}

GrpcSession::~GrpcSession() { abandon(); }

void GrpcSession::receive(std::string_view bytes) {
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  if (session_ != nullptr && nghttp2_session_mem_recv(session_, data, bytes.size()) < 0) abandon();
}

void GrpcSession::produce(std::string& output) {
  while (session_ != nullptr && output.size() < kProducedBytes) {
    const std::uint8_t* bytes = nullptr;
    const ssize_t size = nghttp2_session_mem_send(session_, &bytes);
    if (size < 0) abandon();
    if (size <= 0) return;
    output += text_of_bytes(bytes, size);
  }
}

void GrpcSession::tick() {
  if (session_ == nullptr) return;
  if (phase_ == Phase::kServing && !streams_.empty()) ticks_in_phase_ = 0;
  ++ticks_in_phase_;
  if (phase_ == Phase::kAwaitingSettings && ticks_in_phase_ > kGrpcTransferTicks) return abandon();
  if (ticks_in_phase_ > kIdleTicks) shut_down();
  if (ticks_in_phase_ > kRoundTripTicks) send_last_goaway();
  for (GrpcStream& stream : streams_) {
    GrpcStream::Progress& progress = stream.progress_;
    if (!progress.with_handler && ++progress.ticks_waited == kGrpcTransferTicks)
      nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, progress.id, NGHTTP2_CANCEL);
  }
}

void GrpcSession::shut_down() {
  if (session_ == nullptr || phase_ > Phase::kServing) return;
  enter(Phase::kGoingAway);
  nghttp2_submit_shutdown_notice(session_);
}

void GrpcSession::send_last_goaway() {
  if (phase_ != Phase::kGoingAway) return;
  enter(Phase::kLastCalls);
  nghttp2_submit_goaway(session_, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(session_), NGHTTP2_NO_ERROR,
                        nullptr, 0);
}

void GrpcSession::abandon() {
  nghttp2_session_del(std::exchange(session_, nullptr));
  for (auto next = streams_.begin(); next != streams_.end();) {
    GrpcStream& stream = *next++;
    stream.progress_.open = false;
    release_if_done(stream);
  }
}

bool GrpcSession::has_ended() const {
  return session_ == nullptr ||
         (nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0);
}

void GrpcSession::enter(Phase phase) {
  phase_ = phase;
  ticks_in_phase_ = 0;
}

void GrpcSession::open_stream(std::int32_t id) {
  // Unlike nghttp2's count, this one includes calls that were reset while the handler had them.
  if (streams_.size() >= 2 * kMaxGrpcCallsPerConnection ||
      thread_.streams_in_use >= kMaxStreamsPerThread) {
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
    return;
  }
  if (thread_.idle_streams.empty()) thread_.idle_streams.emplace_back();
  streams_.splice(streams_.begin(), thread_.idle_streams, thread_.idle_streams.begin());
  ++thread_.streams_in_use;
  GrpcStream& stream = streams_.front();
  stream.session_ = this;
  stream.place_ = streams_.begin();
  stream.progress_ = {.id = id};
  if (phase_ == Phase::kServing) ticks_in_phase_ = 0;
  nghttp2_session_set_stream_user_data(session_, id, &stream);
}

bool GrpcSession::hold(GrpcStream& stream, std::size_t bytes) {
  stream.progress_.held_bytes += bytes;
  held_bytes_ += bytes;
  thread_.held_bytes += bytes;
  return stream.progress_.held_bytes <= kKeptBytes ||
         (held_bytes_ <= kMaxHeldBytesPerConnection &&
          thread_.held_bytes <= kMaxHeldBytesPerThread);
}

void GrpcSession::add_data(GrpcStream& stream, std::string_view bytes) {
  if (stream.progress_.status) return;
  if (stream.received_.size() + bytes.size() > kPrefixBytes + kMaxGrpcMessageBytes) {
    return stream.finish(GrpcStatus::kResourceExhausted,
                         fmt::format("the message has over {} bytes", kMaxGrpcMessageBytes));
  }
  if (!hold(stream, bytes.size()))
    return stream.finish(GrpcStatus::kResourceExhausted, "too many large calls are open");
  stream.received_ += bytes;
}

void GrpcSession::dispatch(GrpcStream& stream) {
  GrpcStream::Progress& progress = stream.progress_;
  if (progress.status) return;
  if (!progress.is_post || !progress.is_grpc)
    return stream.finish(GrpcStatus::kInternal, "this listener serves only gRPC");
  const std::string_view received = stream.received_;
  const auto* prefix = reinterpret_cast<const unsigned char*>(received.data());
  if (received.size() < kPrefixBytes ||
      boost::endian::load_big_u32(prefix + 1) != received.size() - kPrefixBytes)
    return stream.finish(GrpcStatus::kInternal, "a call takes exactly one whole message");
  if (prefix[0] != 0)
    return stream.finish(GrpcStatus::kUnimplemented, "send the message without compression");
  stream.message = received.substr(kPrefixBytes);
  progress.with_handler = true;
  ++with_handler_;
  try {
    thread_.handle(stream);
  } catch (const std::exception& failure) {
    spdlog::error("cannot answer a gRPC call: {}", printable(failure.what()));
    if (progress.with_handler) stream.finish(GrpcStatus::kInternal, "the daemon's log says why");
  }
}

void GrpcSession::queue_response(GrpcStream& stream) {
  GrpcStream::Progress& progress = stream.progress_;
  if (std::exchange(progress.deferred, false)) nghttp2_session_resume_data(session_, progress.id);
  if (std::exchange(progress.responding, true)) return;
  const nghttp2_nv type = literal_field("content-type", "application/grpc");
  if (!progress.status) {
    const std::array head{literal_field(":status", "200"), type};
    const nghttp2_data_provider replies{{.ptr = &stream}, Callbacks::read_replies};
    nghttp2_submit_response(session_, progress.id, head.data(), head.size(), &replies);
    return;
  }
  // A call that ends with no message has its status in the head.
  const std::string status = std::to_string(static_cast<int>(*progress.status));
  const std::array head{
      literal_field(":status", progress.is_post && progress.is_grpc ? "200" : "415"), type,
      literal_field("grpc-accept-encoding", "identity"), copied_field("grpc-status", status),
      copied_field("grpc-message", stream.detail_)};
  nghttp2_submit_response(session_, progress.id, head.data(), head.size(), nullptr);
}

void GrpcSession::release_if_done(GrpcStream& stream) {
  if (stream.progress_.open || stream.progress_.with_handler) return;
  held_bytes_ -= stream.progress_.held_bytes;
  thread_.held_bytes -= stream.progress_.held_bytes;
  --thread_.streams_in_use;
  for (std::string* buffer :
       {&stream.method, &stream.token, &stream.received_, &stream.replies_, &stream.detail_})
    clear_for_reuse(*buffer);
  stream.timeout.reset();
  thread_.idle_streams.splice(thread_.idle_streams.begin(), streams_, stream.place_);
}

}  // namespace headgate
