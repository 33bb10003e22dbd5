#include "edge/floods/refusal_judge.hpp"

namespace headgate {

void RefusalJudge::judge(hg_unowned& unowned, std::uint64_t now_ns,
                         const std::function<std::int64_t()>& refusals) {
  // Undefended packets are estimated from a sample, and defended ones are counted.
  constexpr std::uint64_t kLeastUndefended = 12ULL * HG_FLOOD_ONE_IN;
  constexpr std::uint64_t kLeastDefended = 64;
  constexpr std::uint64_t kLongestSpanNs = 2'000'000'000;

  Counts now{now_ns, unowned.undefended_packets, unowned.defended_packets};
  const std::uint64_t undefended = now.undefended - before_.undefended;
  const std::uint64_t defended = now.defended - before_.defended;
  const bool are_enough =
      undefended >= kLeastUndefended || (defended >= kLeastDefended && defended > undefended);
  if (before_.refusals && !are_enough && now_ns - before_.at_ns < kLongestSpanNs) return;

  if (undefended + defended != 0) now.refusals = refusals();
  if (before_.refusals && now.refusals && are_enough) {
    const double share = static_cast<double>(*now.refusals - *before_.refusals) /
                         static_cast<double>(undefended + defended);
    if (share >= 0.5) {
      unowned.verdict = HG_KERNEL_REFUSES;
    } else if (share < 0.25) {
      unowned.verdict = defended > undefended ? HG_KERNEL_WANTS_DEFENDED : HG_KERNEL_WANTS;
      unowned.wanted_ns = now_ns;
    }
    unowned.judged_ns = now_ns;
  }
  before_ = now;
}

}  // namespace headgate
