#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "edge/offline_datapath.hpp"
#include "net/address.hpp"
#include "replay/input.hpp"
#include "replay/report.hpp"

struct pcap;

namespace headgate::replay {

struct CapturedFrame {
  std::chrono::nanoseconds since_epoch{};
  // As long as it was on the wire, with zeros for what the capture left out.
  std::span<const std::uint8_t> bytes;
  bool is_ip = false;
  Address source;
  Address destination;
  bool marked_outgoing = false;  // or as loopback; only cooked captures tell
};

bool is_capture(std::string_view first_bytes);

// The packets of a pcap or pcapng file, as XDP would be given them.
class CaptureReader {
 public:
  // Packets that cannot be read are counted in the report. Throws InputError.
  CaptureReader(Input& input, Report& report);

  [[nodiscard]] Framing framing() const;

  // Valid until the next call.
  std::optional<CapturedFrame> next();

 private:
  // Returns why it cannot, or nothing.
  std::string_view restore(std::span<const std::uint8_t> captured, std::size_t wire_bytes,
                           CapturedFrame& frame);

  Report& report_;
  std::shared_ptr<pcap> capture_;
  int link_type_ = 0;
  std::uint64_t packets_ = 0;
  std::vector<std::uint8_t> buffer_;
};

}  // namespace headgate::replay
