#include "support/redis_server.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <hiredis/hiredis.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <random>
#include <span>
#include <stdexcept>
#include <thread>

#include "base/file_descriptor.hpp"

namespace headgate::test {
namespace {

constexpr std::size_t kClusterSlots = 16384;

redis::Reply from_hiredis(const redisReply& parsed) {
  using Kind = redis::Reply::Kind;
  redis::Reply reply{.integer = parsed.integer, .text = {parsed.str, parsed.str + parsed.len}};
  if (parsed.str != nullptr) reply.kind = Kind::kText;
  if (parsed.type == REDIS_REPLY_ERROR) reply.kind = Kind::kError;
  if (parsed.type == REDIS_REPLY_INTEGER) reply.kind = Kind::kInteger;
  if (parsed.type == REDIS_REPLY_ARRAY) reply.kind = Kind::kArray;
  for (const redisReply* element : std::span(parsed.element, parsed.elements))
    reply.elements.push_back(from_hiredis(*element));
  return reply;
}

}  // namespace

bool have_program(const std::string& name) {
  const bool installed = std::system(("command -v " + name + " > /dev/null").c_str()) == 0;
  const char* ci = std::getenv("CI");
  if (!installed && ci != nullptr && std::string_view(ci) == "true")
    ADD_FAILURE() << name << " is not installed";
  return installed;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

std::uint16_t unused_port() {
  // Below the kernel's range of ephemeral ports.
  constexpr unsigned kFirst = 12000;
  constexpr unsigned kCount = 20000;
  static unsigned next = std::random_device{}() % kCount;
  for (unsigned tried = 0; tried < kCount; ++tried) {
    const auto port = static_cast<std::uint16_t>(kFirst + next++ % kCount);
    const FileDescriptor probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (::bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
      return port;
  }
  throw_errno("find a free port");
}

RedisServer::RedisServer(const std::string& config, Mode mode) : mode_(mode), port_(unused_port()) {
  folder_.write(
      "redis.conf",
      fmt::format("bind 127.0.0.1\nport {}\ndir {}\nlogfile redis.log\n{}{}\n", port_,
                  folder_.path().native(),
                  mode == Mode::kServer ? "save \"\"\nrepl-diskless-sync-delay 0\n" : "", config));
  restart();
}

RedisServer::~RedisServer() { kill(); }

RedisPolicy RedisServer::policy() const { return {.hosts = {{"127.0.0.1", port_}}}; }

redis::Reply RedisServer::command(const std::vector<std::string>& words) const {
  constexpr timeval kPatience{.tv_sec = 10};
  const std::unique_ptr<redisContext, decltype(&redisFree)> context(
      redisConnectWithTimeout("127.0.0.1", port_, kPatience), redisFree);
  if (context->err != 0) return {.kind = redis::Reply::Kind::kNotSent, .text = context->errstr};
  redisSetTimeout(context.get(), kPatience);
  std::vector<const char*> data;
  std::vector<std::size_t> sizes;
  for (const std::string& word : words) {
    data.push_back(word.data());
    sizes.push_back(word.size());
  }
  const std::unique_ptr<void, decltype(&freeReplyObject)> reply(
      redisCommandArgv(context.get(), static_cast<int>(words.size()), data.data(), sizes.data()),
      freeReplyObject);
  if (!reply) return {.kind = redis::Reply::Kind::kUnknown, .text = context->errstr};
  return from_hiredis(*static_cast<const redisReply*>(reply.get()));
}

void RedisServer::pause() const {
  if (pid_ == 0) throw std::logic_error("redis-server is not running");
  ::kill(pid_, SIGSTOP);
  ::waitpid(pid_, nullptr, WUNTRACED);
}

void RedisServer::resume() const {
  if (pid_ != 0) ::kill(pid_, SIGCONT);
}

void RedisServer::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void RedisServer::restart() {
  kill();
  const std::string config = folder_.path() / "redis.conf";
  const pid_t child = ::fork();
  if (child < 0) throw_errno("start redis-server");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::close_range(3, ~0U, 0);
    ::execlp("redis-server", "redis-server", config.c_str(),
             mode_ == Mode::kSentinel ? "--sentinel" : nullptr, nullptr);
    ::_exit(127);
  }
  pid_ = child;
  if (eventually([this] {
        const redis::Reply reply = command({"PING"});
        return reply.kind <= redis::Reply::Kind::kError && !reply.text.starts_with("LOADING");
      }))
    return;
  kill();
  std::string log;
  std::getline(std::ifstream(folder_.path() / "redis.log"), log, '\0');
  throw std::runtime_error("redis-server did not start:\n" + log);
}

RedisCluster::RedisCluster(std::size_t primaries) {
  for (std::size_t index = 0; index < primaries; ++index) {
    const std::string bus_port = std::to_string(unused_port());
    nodes_.push_back(std::make_unique<RedisServer>(
        "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-require-full-coverage no\n"
        "cluster-announce-ip 127.0.0.1\ncluster-port " +
        bus_port));
    const RedisServer& added = *nodes_.back();
    added.command({"CLUSTER", "SET-CONFIG-EPOCH", std::to_string(index + 1)});
    added.command({"CLUSTER", "ADDSLOTSRANGE", std::to_string(index * kClusterSlots / primaries),
                   std::to_string((index + 1) * kClusterSlots / primaries - 1)});
    for (std::size_t earlier = 0; earlier < index; ++earlier)
      node(earlier).command(
          {"CLUSTER", "MEET", "127.0.0.1", std::to_string(added.port()), bus_port});
  }
  const auto is_ready = [](const auto& server) {
    const std::string info = server->command({"CLUSTER", "INFO"}).text;
    return info.find("cluster_state:ok") != std::string::npos &&
           info.find("cluster_slots_ok:16384") != std::string::npos;
  };
  if (!eventually([&] { return std::ranges::all_of(nodes_, is_ready); }))
    throw std::runtime_error("the Redis cluster did not form");
}

RedisPolicy RedisCluster::policy() const {
  RedisPolicy policy{.topology = RedisPolicy::Topology::kCluster};
  for (const auto& server : nodes_) policy.hosts.push_back({"127.0.0.1", server->port()});
  return policy;
}

std::size_t RedisCluster::first_owner_of(std::uint16_t slot) const {
  std::size_t index = 0;
  while (slot >= (index + 1) * kClusterSlots / size()) ++index;
  return index;
}

}  // namespace headgate::test
