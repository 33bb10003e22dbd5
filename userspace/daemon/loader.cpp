#include "daemon/loader.hpp"

#include <malloc.h>
#include <poll.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "daemon/config_files.hpp"
#include "daemon/loader_messages.hpp"
#include "daemon/logging.hpp"
#include "daemon/pattern_messages.hpp"
#include "edge/attach/interface.hpp"

namespace headgate {
namespace {

class Loader {
 public:
  Loader(PolicySource source, Paths paths)
      : paths_(std::move(paths)), files_(std::move(source), paths_.state_dir) {}

  json::value answer(const json::value& request) {
    try {
      return json::object{{"result", carry_out(request.at("do").as_string(), request.at("with"))}};
    } catch (const InputError& error) {
      return json::object{{"input_error", error.what()}};
    } catch (const std::exception& error) {
      return json::object{{"error", error.what()}};
    }
  }

  void maintain() {
    if (files_.in_force() == nullptr) return;
    // The server has refused that reload, and its tables may be large.
    if (std::chrono::steady_clock::now() > loaded_at_ + std::chrono::minutes(1)) loaded_.reset();
    try {
      files_.follow_changes([this](Configuration& changed) {
        if (!detached_) enforce(changed.plan.get(), {}, changed.loaded.warnings);
        ++revision_;
      });
      warn_of_expiry();
      if (edge_) edge_->maintain();
    } catch (const std::exception& error) {
      spdlog::error("upkeep failed: {}", error.what());
    }
  }

  void watch_floods() {
    try {
      if (edge_) edge_->watch_floods();
    } catch (const std::exception& error) {
      if (std::exchange(flood_error_, error.what()) != error.what())
        spdlog::error("cannot watch for floods: {}", error.what());
    }
  }

 private:
  using PrefixStates = std::vector<PrefixState>;

  json::value carry_out(std::string_view verb, const json::value& argument) {
    if (verb == "load") return load();
    if (verb == "apply") return json::value_from(apply(json::value_to<PrefixStates>(argument)));
    if (verb == "report") return json::value_from(report());
    if (verb == "heaviest") return json::value_from(heaviest(argument.to_number<std::size_t>()));
    if (verb == "samples") return json::value_from(edge_ ? edge_->take_samples() : SampleBatch{});
    if (verb == "revision") return json::value_from(revision());
    if (verb == "detach") return json::value_from(detach());
    if (verb == "update") {
      if (edge_) edge_->update_prefix_states(json::value_to<PrefixStates>(argument));
    } else if (verb == "store_peers") {
      store_peers_ = json::value_to<std::vector<Address>>(argument);
      if (edge_) edge_->set_store_peers(store_peers_);
    } else if (verb == "patterns") {
      if (edge_) edge_->set_patterns(json::value_to<std::vector<RulePatterns>>(argument));
    } else if (verb == "stop") {
      stop();
    } else {
      throw std::invalid_argument("unknown request to the loader");
    }
    return nullptr;
  }

  json::value load() {
    loaded_.reset();
    Configuration loaded = files_.load();
    refuse_unknown_interfaces(loaded.loaded.policy->edge);
    loaded_ = std::move(loaded);
    loaded_at_ = std::chrono::steady_clock::now();
    return json::value_from(loaded_->loaded.files);
  }

  // At a start an interface may be yet to appear. In a reload, a new name that does not exist is
  // more likely a mistake, and there is someone to tell.
  void refuse_unknown_interfaces(const EdgePolicy& next) const {
    if (files_.in_force() == nullptr) return;
    for (const std::string& name : next.interfaces) {
      if (std::ranges::count(policy().edge.interfaces, name) == 0 && !find_interface(name))
        throw unknown_interface(name);
    }
  }

  // `standings` matter only when this is the first policy with interfaces.
  Revision apply(const PrefixStates& prefix_states) {
    if (!loaded_) throw std::logic_error("no policy is loaded");
    Configuration next = std::move(*loaded_);
    loaded_.reset();
    Warnings warnings = next.loaded.warnings;
    enforce(next.plan.get(), prefix_states, warnings);
    files_.commit(std::move(next), warnings);
    ++revision_;
    configure_logging(policy().log);
    return revision(std::move(warnings));
  }

  // There is no plan when the policy says nothing of the edge.
  void enforce(const EdgePlan* plan, const PrefixStates& prefix_states, Warnings& warnings) {
    if (plan == nullptr || plan->policy().edge.interfaces.empty()) {
      if (edge_) edge_->detach();
      edge_.reset();
      warn_of_earlier_filter(warnings);
    } else if (edge_) {
      edge_->apply(*plan, warnings);
    } else {
      auto edge = std::make_unique<Edge>(paths_.pin_dir);
      edge->set_store_peers(store_peers_);
      edge->replace_prefix_states(prefix_states);
      edge->apply(*plan, warnings);
      edge_ = std::move(edge);
    }
    detached_ = false;
  }

  void warn_of_earlier_filter(Warnings& warnings) const {
    std::error_code not_ours_to_see;
    if (!std::filesystem::exists(paths_.pin_dir, not_ours_to_see) ||
        std::filesystem::is_empty(paths_.pin_dir, not_ours_to_see) || not_ours_to_see)
      return;
    warnings.push_back(
        fmt::format("no interface is named, but {} holds the state of an earlier run, whose filter "
                    "may still be "
                    "attached; name its interface, or run `headgate detach`",
                    paths_.pin_dir.string()));
  }

  // Of those that expire while in force; the loader has warned of the others.
  void warn_of_expiry() {
    const Instant now = system_now();
    const Instant last_look = std::exchange(looked_for_expiry_at_, now);
    for (const auto& [file, expires_at] : files_.in_force()->named.certificates) {
      if (last_look < expires_at && expires_at <= now)
        spdlog::warn("the certificate in {} has expired; renew it", printable(file.native()));
    }
  }

  [[nodiscard]] const Policy& policy() const { return *files_.in_force()->policy; }

  [[nodiscard]] Revision revision(Warnings warnings = {}) const {
    if (files_.in_force() == nullptr) throw std::logic_error("no policy is in force");
    Revision revision{
        .number = revision_, .files = files_.in_force()->files, .warnings = std::move(warnings)};
    const auto& lists = files_.summary().lists;
    if (const auto allow = lists.find("edge.allow"); allow != lists.end())
      revision.edge_allow = allow->second.ranges();
    return revision;
  }

  [[nodiscard]] EdgeReport report() const {
    EdgeReport report{.revision = revision_};
    if (files_.in_force() == nullptr) return report;
    for (const NetworkFile& file : files_.summary().networks->files)
      report.networks.push_back({file.path, file.format, file.ranges, file.built_at});
    report.envoy_rule_loads = files_.envoy_rule_loads();
    for (const auto& [file, why] : files_.refused()) {
      if (report.data_error.find(why) == std::string::npos)
        report.data_error += (report.data_error.empty() ? "" : "\n") + why;
    }
    for (const auto& [file, expires_at] : files_.in_force()->named.certificates)
      report.certificates.push_back({file, expires_at});
    if (detached_) {
      for (const std::string& interface : policy().edge.interfaces)
        report.attachments.push_back({.interface = interface, .note = "detached until a reload"});
    } else if (edge_) {
      report.attachments = edge_->attachments();
      report.stats = edge_->stats();
      report.floods = edge_->floods();
    }
    return report;
  }

  HeavyHitters heaviest(std::size_t count) {
    return edge_ ? edge_->heaviest(count) : HeavyHitters{};
  }

  std::vector<std::string> detach() {
    if (!edge_) return {};
    auto interfaces = edge_->detach();
    edge_.reset();
    detached_ = true;
    return interfaces;
  }

  void stop() {
    // The server can no longer write to that folder.
    std::error_code ignored;
    std::filesystem::remove(paths_.socket, ignored);
    if (edge_ && policy().edge.detach_on_exit) detach();
  }

  Paths paths_;
  ConfigFiles files_;
  std::optional<Configuration> loaded_;  // between "load" and "apply"
  std::chrono::steady_clock::time_point loaded_at_;
  std::uint64_t revision_ = 0;
  std::unique_ptr<Edge> edge_;
  std::vector<Address> store_peers_;
  bool detached_ = false;
  std::string flood_error_;  // the last that was logged
  Instant looked_for_expiry_at_ = system_now();
};

}  // namespace

void run_loader(Channel channel, const PolicySource& source, const Paths& paths) {
  using std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kUpkeepInterval{500};
  constexpr std::chrono::milliseconds kFloodInterval{100};

  Loader loader(source, paths);
  auto upkeep_at = steady_clock::now() + kUpkeepInterval;
  for (auto watch_at = steady_clock::now();;) {
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(watch_at - steady_clock::now());
    pollfd readable{.fd = channel.fd(), .events = POLLIN};
    if (wait.count() <= 0) {
      loader.watch_floods();
      if (steady_clock::now() >= upkeep_at) {
        loader.maintain();
        malloc_trim(0);  // building tables takes far more memory than keeping them
        upkeep_at = steady_clock::now() + kUpkeepInterval;
      }
      watch_at = steady_clock::now() + kFloodInterval;
    } else if (poll(&readable, 1, static_cast<int>(wait.count())) > 0) {
      // What a server asked before it gave up and ended may by now harm its successor.
      if ((readable.revents & POLLHUP) != 0) return;
      const auto request = channel.receive();
      if (!request) return;
      channel.send(loader.answer(*request));
    }
  }
}

}  // namespace headgate
