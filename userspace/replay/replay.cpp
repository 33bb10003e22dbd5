#include "replay/replay.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/data_file.hpp"
#include "replay/capture_reader.hpp"

namespace headgate::replay {
namespace {

[[noreturn]] void throw_nothing_replayed(const Input& input, std::string_view head,
                                         const Report& report) {
  const Location file{input.name()};
  if (!input.damage().empty()) throw InputError(file, input.damage());
  if (report.unreadable == 0 && report.skipped == 0) throw InputError(file, "it holds no records");
  if (report.unreadable == 0 && report.is_capture) {
    throw InputError(file, "none of its packets arrives at this host",
                     "name the server's addresses with --to");
  }
  if (report.unreadable == 0)
    throw InputError(file, "none of its lines is a request", "give the server's access log");

  // This names the cause if the file is an archive or is not UTF-8.
  if (!report.is_capture) TextLines(head, input.name()).next();
  std::string message = fmt::format("no record can be replayed ({} unreadable)", report.unreadable);
  for (const UnreadableRecord& record : report.first_unreadable) {
    message += fmt::format("\n  {} {}: {}", report.is_capture ? "packet" : "line", record.number,
                           record.problem);
  }
  throw InputError(file, message,
                   "replay reads pcap, pcapng, and access logs: combined, JSON, or the default of "
                   "Envoy, HAProxy, ALB or CloudFront");
}

}  // namespace

Report replay_file(Input& input, const Options& options) {
  const std::string head(input.available());
  Report report{.is_capture = is_capture(head)};
  if (report.is_capture)
    replay_capture(input, options, report);
  else
    replay_log(input, options, report);
  if (report.passed + report.refused == 0) throw_nothing_replayed(input, head, report);

  std::ranges::stable_sort(report.limits, std::greater(), &LimitFigures::refused);
  if (!input.damage().empty())
    report.warnings.push_back(input.damage() + ", so only the first part was replayed");
  if (report.late != 0) {
    report.warnings.push_back(
        fmt::format("{} records were left out for being far out of order; join files oldest first",
                    report.late));
  }
  return report;
}

}  // namespace headgate::replay
