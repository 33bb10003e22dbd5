#include "daemon/loader_calls.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <ctime>
#include <fstream>
#include <future>
#include <memory>
#include <utility>

#include "base/input_error.hpp"

namespace headgate {
namespace {

bool is_runnable(pid_t process) {
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), stat);
  return stat.find(") R ") != std::string::npos;
}

}  // namespace

LoaderCalls::LoaderCalls(Channel channel, pid_t loader)
    : channel_(std::move(channel)), loader_(loader) {
  // Before there are threads, the caller blocks on the channel itself, and a stall ends the start.
  channel_.while_blocked([this] {
    if (started_) return;
    if (const std::string why = stall(); !why.empty()) throw LoaderStalled(why);
  });
}

void LoaderCalls::start() {
  started_ = true;
  thread_.start();
}

void LoaderCalls::disconnect() {
  ::shutdown(channel_.fd(), SHUT_RDWR);
  thread_.stop();
  started_ = false;
}

json::value LoaderCalls::call(std::string_view verb, json::value argument) {
  json::object request;
  request["do"] = verb;
  request["with"] = std::move(argument);
  const auto set_pending = [this](std::optional<PendingCall> pending) {
    const std::scoped_lock lock(mutex_);
    pending_ = pending;
  };
  set_pending(PendingCall{Steady::now(), Steady::now(), loader_cpu_time()});
  channel_.send(std::move(request));
  auto reply = channel_.receive();
  set_pending(std::nullopt);
  if (!reply) throw std::runtime_error("the loader process has ended");
  json::object& members = reply->as_object();
  if (const auto* report = members.if_contains("input_error"))
    throw InputError::relayed(text_of(*report));
  if (const auto* error = members.if_contains("error")) throw std::runtime_error(text_of(*error));
  return std::move(members.at("result"));
}

void LoaderCalls::run(std::function<void()> task, std::optional<Micros> patience) {
  constexpr std::chrono::milliseconds kLookEvery{20};
  if (!started_) return task();
  const auto throw_if_overdue = [&] {
    if (const std::string why = stall(); !why.empty()) throw LoaderStalled(why);
    if (patience && pending_for() > *patience) throw LoaderStalled("the loader process is busy");
  };
  throw_if_overdue();
  const auto work = std::make_shared<std::packaged_task<void()>>(std::move(task));
  std::future<void> done = work->get_future();
  loop().post([wanted = std::weak_ptr(work)] {
    if (const auto still_wanted = wanted.lock()) (*still_wanted)();
  });
  while (done.wait_for(kLookEvery) != std::future_status::ready) throw_if_overdue();
  done.get();
}

std::string LoaderCalls::stall() {
  // Building large tables takes long too, but uses the CPU, or waits for one on a busy host.
  constexpr std::chrono::seconds kLongestIdle{4};
  constexpr std::chrono::minutes kLongestWork{5};
  const std::scoped_lock lock(mutex_);
  if (!pending_) return {};
  const auto now = Steady::now();
  if (const auto used = loader_cpu_time();
      std::exchange(pending_->loader_cpu_time, used) != used || is_runnable(loader_))
    pending_->progress_at = now;
  if (now - pending_->progress_at < kLongestIdle && now - pending_->began_at < kLongestWork)
    return {};
  return fmt::format(
      "the loader process (pid {}) has not answered for {}", loader_,
      format_span(std::chrono::floor<std::chrono::seconds>(now - pending_->began_at)));
}

std::chrono::nanoseconds LoaderCalls::loader_cpu_time() const {
  clockid_t clock = 0;
  timespec used{};
  if (::clock_getcpuclockid(loader_, &clock) == 0) ::clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

LoaderCalls::Steady::duration LoaderCalls::pending_for() {
  const std::scoped_lock lock(mutex_);
  return pending_ ? Steady::now() - pending_->began_at : Steady::duration{};
}

}  // namespace headgate
