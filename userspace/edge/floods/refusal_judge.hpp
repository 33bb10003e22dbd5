#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "headgate/floods.h"

namespace headgate {

// Tells whether the kernel refuses the packets of one protocol for which the program finds no
// owner. If it does not, something takes them that no lookup shows, and dropping them would harm.
class RefusalJudge {
 public:
  // Writes its verdict into `unowned`. It calls `refusals` only while such packets arrive.
  void judge(hg_unowned& unowned, std::uint64_t now_ns,
             const std::function<std::int64_t()>& refusals);

 private:
  struct Counts {
    std::uint64_t at_ns = 0;
    std::uint64_t undefended = 0;
    std::uint64_t defended = 0;
    std::optional<std::int64_t> refusals;
  };

  Counts before_;
};

}  // namespace headgate
