#include "daemon/daemon.hpp"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "daemon/clock_file.hpp"
#include "daemon/logging.hpp"
#include "daemon/privileges.hpp"
#include "daemon/server.hpp"
#include "geo/parser_process.hpp"

namespace headgate {
namespace {

// Every thread inherits the mask, and so does the loader: Ctrl-C reaches both processes, and the
// loader must outlast the server to carry out edge.on_exit.
sigset_t block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGPIPE}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// The usual soft limit of 1,024 is far below the limit on connections.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) throw_errno("read the limit on open files");
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) throw_errno("raise the limit on open files");
}

void serve_until_told_to_stop(Server& server, LoaderClient& loader, ClockFile& clock_file,
                              const sigset_t& signals) {
  constexpr timespec kClockSaveInterval{.tv_sec = 1};
  for (int number = 0; number != SIGINT && number != SIGTERM;) {
    number = sigtimedwait(&signals, nullptr, &kClockSaveInterval);
    clock_file.save();
    if (number == SIGHUP) server.request_reload();
    if (number == SIGCHLD && loader.loader_has_ended()) {
      spdlog::error("the loader process has ended; what is attached goes on filtering");
      return;
    }
  }
}

}  // namespace

void run_daemon(const Paths& paths, const std::vector<std::string>& interfaces) {
  const sigset_t signals = block_signals();
  ClockFile::resume_from(paths.state_dir);
  isolate_parsers(drop_privileges);
  LoaderClient loader({paths.config, interfaces}, paths);

  const LoadedPolicy loaded = loader.load();
  validate_api(loaded.policy->api);
  configure_logging(loaded.policy->log);
  log_warnings(loaded.warnings);
  raise_descriptor_limit();
  Server server(paths, loader, loaded);
  ClockFile clock_file(paths.state_dir);

  drop_privileges();
  isolate_parsers(nullptr);
  log_in_background();
  server.start();
  for (const ListenAddress& address : loaded.policy->api.listen)
    spdlog::info("listening address={}", to_string(address));
  if (const auto& address = loaded.policy->api.grpc_listen)
    spdlog::info("serving gRPC address={}", to_string(*address));
  spdlog::info("ready version={}", HEADGATE_VERSION);
  sd_notify(0, "READY=1");

  serve_until_told_to_stop(server, loader, clock_file, signals);
  sd_notify(0, "STOPPING=1");
  server.stop();
  spdlog::info("stopped");
}

}  // namespace headgate
