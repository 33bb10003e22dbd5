#include "api/admin/move_windows.hpp"

#include <algorithm>
#include <cstddef>
#include <latch>
#include <memory>

namespace headgate {

// A limiter belongs to its worker's thread. Decisions get their turn between two steps.
void move_windows(const ApiWorker& worker, std::span<const std::string> subjects) {
  constexpr std::size_t kSubjectsAtOnce = 128;
  while (!subjects.empty()) {
    const auto step = subjects.first(std::min(subjects.size(), kSubjectsAtOnce));
    subjects = subjects.subspan(step.size());
    const auto pending = std::make_shared<std::latch>(std::ssize(step));
    worker.loop->post([limiter = worker.limiter, step, pending] {
      for (const std::string& subject : step) {
        try {
          limiter->move_windows(subject, [pending](const Decision&) { pending->count_down(); });
        } catch (const RequestError&) {
          pending->count_down();  // an id that no request can name
        }
      }
    });
    pending->wait();
  }
}

}  // namespace headgate
