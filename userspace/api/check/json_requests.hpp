#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "model/decision.hpp"

namespace headgate {

inline constexpr std::size_t kMaxJsonDepth = 8;

// The members of a check that are one text, by the names that JSON and Envoy's descriptors share.
// Null for any other name.
std::string_view* text_member(CheckRequest& request, std::string_view name);

// Reads the bodies of /v1/check and /v1/settle. A result lasts until the next call. Both throw
// RequestError.
class JsonRequests {
 public:
  JsonRequests();
  ~JsonRequests();

  const CheckRequest& read_check(std::string_view body);
  const SettleRequest& read_settle(std::string_view body);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
