#include "support/memcached_server.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <stdexcept>
#include <utility>

#include "base/file_descriptor.hpp"

namespace headgate::test {

MemcachedServer::MemcachedServer(std::string options) : options_(std::move(options)) { restart(); }

std::string MemcachedServer::ask(const std::string& lines) const {
  const FileDescriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port_), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const std::string request = lines + "\r\nquit\r\n";
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0)
    return {};
  std::string answer;
  std::array<char, 4096> chunk{};
  for (ssize_t size = 0; (size = ::read(socket.get(), chunk.data(), chunk.size())) > 0;)
    answer.append(chunk.data(), size);
  return answer;
}

std::int64_t MemcachedServer::stat(const std::string& name) const {
  const std::string stats = ask("stats");
  const std::string start = "STAT " + name + ' ';
  return std::stoll(stats.substr(stats.find(start) + start.size()));
}

void MemcachedServer::pause() const {
  if (pid_ == 0) throw std::logic_error("memcached is not running");
  ::kill(pid_, SIGSTOP);
  ::waitpid(pid_, nullptr, WUNTRACED);
}

void MemcachedServer::resume() const {
  if (pid_ != 0) ::kill(pid_, SIGCONT);
}

void MemcachedServer::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void MemcachedServer::restart() {
  kill();
  // It stays root, if it is, since a change of user would cancel the parent's death signal.
  const std::string command =
      fmt::format("exec memcached -u root -l 127.0.0.1 -p {} -t 2 {}", port_, options_);
  pid_ = ::fork();
  if (pid_ < 0) throw_errno("start memcached");
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::close_range(3, ~0U, 0);
    ::execlp("sh", "sh", "-c", command.c_str(), nullptr);
    ::_exit(127);
  }
  if (eventually([this] { return !ask("version").empty(); })) return;
  kill();
  throw std::runtime_error("memcached did not start");
}

StorePolicy memcached_policy(std::span<const MemcachedServer> servers) {
  static int prefixes = 0;
  StorePolicy policy{.counters = CounterPlace::kMemcached,
                     .prefix = "test" + std::to_string(++prefixes),
                     .timeout = std::chrono::seconds(20)};
  for (const MemcachedServer& server : servers) policy.memcached.push_back(server.address());
  return policy;
}

}  // namespace headgate::test
