#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parser.hpp>
#include <boost/json/value.hpp>

#include "api/check/json_requests.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

namespace json = boost::json;

constexpr auto kTextMembers =
    std::to_array<std::pair<std::string_view, std::string_view CheckRequest::*>>({
        {"key_id", &CheckRequest::key_id},
        {"user", &CheckRequest::user},
        {"tenant", &CheckRequest::tenant},
        {"tier", &CheckRequest::tier},
        {"ip", &CheckRequest::ip},
        {"forwarded_for", &CheckRequest::forwarded_for},
        {"method", &CheckRequest::method},
        {"host", &CheckRequest::host},
        {"path", &CheckRequest::path},
        {"action", &CheckRequest::action},
        {"target", &CheckRequest::target},
        {"request_id", &CheckRequest::request_id},
    });

[[noreturn]] void refuse_member(std::string_view member, std::string_view fault) {
  throw RequestError(may_be_secret(member) ? "" : std::string(member),
                     fmt::format("{} {}", quote_unless_secret(member), fault));
}

std::string_view as_text(std::string_view member, const json::value& value) {
  if (!value.is_string()) refuse_member(member, "must be a string");
  return value.get_string();
}

// 1e3 and 5.0 are whole numbers too.
std::int64_t as_whole(std::string_view member, const json::value& value, std::int64_t least,
                      std::int64_t most) {
  json::error_code error;
  const auto number = value.to_number<std::int64_t>(error);
  if (error || number < least || number > most) {
    refuse_member(member, fmt::format("must be a whole number from {} to {}", least, most));
  }
  return number;
}

void read_units(const json::value& value, std::vector<UnitAmount>& units) {
  if (!value.is_object()) refuse_member("units", R"(must be an object, like {"tokens": 1200})");
  for (const auto& unit : value.get_object()) {
    if (unit.value().is_null()) continue;
    units.push_back({unit.key(), as_whole("units", unit.value(), 0, kMaxAmount)});
  }
}

bool as_flag(std::string_view member, const json::value& value) {
  if (!value.is_bool()) refuse_member(member, "must be true or false");
  return value.get_bool();
}

void read_api_keys(const json::value& value, CheckRequest& request) {
  if (!value.is_array()) return offer_api_key(request, as_text("api_key", value));
  for (const json::value& item : value.get_array()) {
    if (!item.is_null()) offer_api_key(request, as_text("api_key", item));
  }
}

// A fresh request that keeps the memory of its list.
template <typename Request>
void clear_request(Request& request) {
  request.units.clear();
  request = Request{.units = std::move(request.units)};
}

}  // namespace

std::string_view* text_member(CheckRequest& request, std::string_view name) {
  for (const auto& [known, member] : kTextMembers) {
    if (name == known) return &(request.*member);
  }
  return nullptr;
}

struct JsonRequests::State {
  // Ordinary bodies fit, and so allocate nothing.
  std::array<unsigned char, 4096> arena{};
  std::optional<json::monotonic_resource> memory;
  json::parser parser{{}, {.max_depth = kMaxJsonDepth}};
  std::optional<json::value> document;
  CheckRequest check;
  SettleRequest settle;

  const json::object& parse(std::string_view body) {
    body = without_byte_order_mark(body);
    document.reset();
    parser.reset();
    // A new one, since release() leaves the size of the next block to double until it cannot be
    // had.
    parser.reset(&memory.emplace(arena.data(), arena.size()));
    json::error_code error;
    const std::size_t offset = parser.write(body.data(), body.size(), error);
    if (error == json::error::too_deep) {
      throw RequestError({}, fmt::format("the body is nested over {} deep", kMaxJsonDepth));
    }
    if (error) {
      throw RequestError(
          {}, fmt::format("the body is not JSON: {} at byte {}", error.message(), offset));
    }
    if (!document.emplace(parser.release()).is_object()) {
      throw RequestError({}, "the body must be a JSON object");
    }
    return document->get_object();
  }
};

JsonRequests::JsonRequests() : state_(std::make_unique<State>()) {}

JsonRequests::~JsonRequests() = default;

const CheckRequest& JsonRequests::read_check(std::string_view body) {
  CheckRequest& request = state_->check;
  clear_request(request);
  for (const auto& member : state_->parse(body)) {
    const std::string_view name = member.key();
    const json::value& value = member.value();
    if (value.is_null()) continue;
    if (std::string_view* text = text_member(request, name)) {
      *text = as_text(name, value);
    } else if (name == "cost") {
      request.cost = as_whole(name, value, 0, kMaxAmount);
    } else if (name == "units") {
      read_units(value, request.units);
    } else if (name == "dry_run") {
      request.dry_run = as_flag(name, value);
    } else if (name == "api_key") {
      read_api_keys(value, request);
    } else if (name == "preflight") {
      request.preflight = as_flag(name, value);
    } else if (name == "method_override") {
      request.method_overrides.push_back(as_text(name, value));
    } else {
      // A misspelt member would otherwise quietly limit the wrong caller.
      refuse_member(
          name,
          "is not a member of a check, which has api_key, key_id, user, tenant, tier, ip, "
          "forwarded_for, method, method_override, preflight, host, path, action, target, cost, "
          "units, "
          "dry_run and request_id");
    }
  }
  return request;
}

const SettleRequest& JsonRequests::read_settle(std::string_view body) {
  SettleRequest& request = state_->settle;
  clear_request(request);
  for (const auto& member : state_->parse(body)) {
    const std::string_view name = member.key();
    const json::value& value = member.value();
    if (value.is_null()) continue;
    if (name == "ticket") {
      request.ticket = as_text(name, value);
    } else if (name == "status") {
      request.status = static_cast<int>(as_whole(name, value, 100, 599));
    } else if (name == "cost") {
      request.cost = as_whole(name, value, 0, kMaxAmount);
    } else if (name == "units") {
      read_units(value, request.units);
    } else {
      refuse_member(name,
                    "is not a member of a settlement, which has ticket, status, cost and units");
    }
  }
  if (request.ticket.empty()) refuse_member("ticket", "is missing: send the one from /v1/check");
  return request;
}

}  // namespace headgate
