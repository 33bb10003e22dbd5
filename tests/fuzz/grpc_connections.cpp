#include <vector>

#include <boost/endian/conversion.hpp>

#include "api/envoy/envoy_protobuf.hpp"
#include "fuzz/targets.hpp"
#include "model/decision.hpp"
#include "transport/grpc/grpc_session.hpp"

namespace headgate::fuzz {
namespace {

using namespace std::string_literals;

enum FrameType : char { kData, kHeaders, kReset = 3, kSettings, kPing = 6, kWindowUpdate = 8 };
constexpr char kEndStream = 1;
constexpr char kEndHeaders = 4;

std::string big_endian(std::size_t number) {
  std::string bytes(4, '\0');
  boost::endian::store_big_u32(reinterpret_cast<unsigned char*>(bytes.data()),
                               static_cast<std::uint32_t>(number));
  return bytes;
}

std::string http2_frame(FrameType type, char flags, std::size_t stream,
                        const std::string& payload) {
  return big_endian(payload.size()).substr(1) + char{type} + flags + big_endian(stream) + payload;
}

std::string with_length(const std::string& text) { return static_cast<char>(text.size()) + text; }

std::string grpc_call(std::size_t stream, const std::string& path, const std::string& message) {
  std::string head = "\x83\x86\x01\x01h\x04" + with_length(path);
  head += '\0' + with_length("content-type") + with_length("application/grpc");
  head += '\0' + with_length("grpc-timeout") + with_length("20m");
  return http2_frame(kHeaders, kEndHeaders, stream, head) +
         http2_frame(kData, kEndStream, stream, '\0' + big_endian(message.size()) + message);
}

// Calls to /hold are answered only after the input, or after the connection has gone.
bool check_grpc_connection(std::string_view input) {
  std::vector<GrpcCall*> held;
  std::size_t calls = 0;
  GrpcThread thread{.handle = [&](GrpcCall& call) {
    ++calls;
    require(call.timeout.value_or(Micros()) >= Micros(), "a timeout is not negative");
    if (call.method == "/hold") return held.push_back(&call);
    if (call.method == "/echo") return call.answer(call.message);
    call.finish(GrpcStatus::kUnimplemented, call.method);
  }};
  GrpcSession session(thread, [] {});
  std::string output;
  session.receive("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + http2_frame(kSettings, 0, 0, ""));
  const std::size_t piece = 1 + input.size() % 61;
  for (std::size_t at = 0; at < input.size(); at += piece) {
    session.receive(input.substr(at, piece));
    if (input.size() % 7 == 0 && at > input.size() / 2) session.shut_down();
    session.tick();
    output.clear();
    session.produce(output);
  }
  if (input.size() % 2 == 0) session.abandon();
  require(session.has_calls_with_handler() == !held.empty(), "a held call outlasts its stream");
  for (GrpcCall* call : held) call->answer(call->message);
  session.produce(output);
  session.abandon();
  require(thread.streams_in_use == 0 && thread.held_bytes == 0, "a connection gives all back");
  return calls != 0;
}

bool check_envoy_protobuf(std::string_view message) {
  EnvoyRequest request;
  try {
    decode_health_request(message);
    decode_envoy_request(message, request);
  } catch (const RequestError&) {
    return false;
  }
  // In protobuf, two messages one after the other are their merger.
  const std::string doubled = std::string(message) + std::string(message);
  if (EnvoyRequest twice; 2 * request.descriptors.size() <= kMaxEnvoyDescriptors) {
    decode_envoy_request(doubled, twice);
    std::vector<EnvoyDescriptor> expected = request.descriptors;
    expected.insert(expected.end(), request.descriptors.begin(), request.descriptors.end());
    require(twice.domain == request.domain && twice.descriptors == expected, "messages merge");
  }
  std::string reply;
  encode_envoy_response(request, {.metadata = json::object()}, reply);
  require(reply.find("descriptors") != std::string::npos, "any request can be described");
  return true;
}

}  // namespace

Target grpc_connections() {
  const std::string reset = http2_frame(kReset, 0, 1, big_endian(8));
  const std::string no_window = http2_frame(kSettings, 0, 0, "\0\4"s + big_endian(0));
  const std::string window = http2_frame(kWindowUpdate, 0, 1, big_endian(3));
  const std::string pong = http2_frame(kPing, 1, 0, std::string(8, '\0'));
  return {"grpc_connections",
          check_grpc_connection,
          {grpc_call(1, "/echo", "abc") + grpc_call(3, "/other", "") + pong,
           grpc_call(1, "/hold", "abc") + reset + grpc_call(3, "/hold", "d"),
           no_window + grpc_call(1, "/echo", "abcdef") + window + reset},
          {reset, no_window, window, pong, grpc_call(5, "/hold", "")}};
}

Target envoy_protobuf() {
  const std::string entry = '\x0a' + with_length("\x0a\x01k\x12\x02vv");
  const std::string extras = "\x12\x04\x08\x05\x10\x02\x1a\x02\x08\x07\x20\x01";
  return {"envoy_protobuf",
          check_envoy_protobuf,
          {"\x0a\x01x\x12" + with_length(entry + entry) + "\x18\x03",
           "\x12" + with_length(entry + extras) + "\x12" + with_length(entry)},
          {"\x12\0"s, "\x20", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x3d\1\2\3\4", "\x0b"}};
}

}  // namespace headgate::fuzz
