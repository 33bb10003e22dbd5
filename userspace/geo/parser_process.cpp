#include "geo/parser_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <sstream>

#include "base/file_descriptor.hpp"
#include "base/input_error.hpp"

namespace headgate {
namespace {

constexpr std::uint64_t kMaxFrameBytes = std::uint64_t{4} << 30;
constexpr unsigned kLongestParseSeconds = 240;

void (*drop_parser_privileges)() = nullptr;

struct FrameHeader {
  std::uint64_t bytes;
  std::uint64_t is_error;
};

[[noreturn]] void become_parser(int socket, const std::string& file_name,
                                const std::function<void(ParserStream&)>& parser) {
  // Its socket takes the place of the standard input, and it keeps no other descriptor.
  if (::dup2(socket, STDIN_FILENO) < 0 || ::close_range(STDOUT_FILENO, ~0U, 0) != 0)
    std::_Exit(EXIT_FAILURE);
  ::prctl(PR_SET_NAME, "headgate-parser");
  ::alarm(kLongestParseSeconds);
  ParserStream stream(STDIN_FILENO, file_name);
  try {
    try {
      drop_parser_privileges();
      parser(stream);
    } catch (const InputError& error) {
      stream.send_error(error);
    }
  } catch (...) {
    std::_Exit(EXIT_FAILURE);
  }
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace

void isolate_parsers(void (*drop_privileges)()) { drop_parser_privileges = drop_privileges; }

bool parsers_are_isolated() { return drop_parser_privileges != nullptr; }

void ParserStream::require(bool is_sound) const {
  if (is_sound) return;
  throw InputError({file_name_}, "the process that parses this file has failed",
                   "check that the file is what it should be, and that memory is not short");
}

void ParserStream::send_frame(std::span<const std::byte> bytes, bool is_error) {
  const FrameHeader header{bytes.size(), is_error};
  for (auto part : {std::span<const std::byte>(std::as_bytes(std::span(&header, 1))), bytes}) {
    while (!part.empty()) {
      const ssize_t sent = ::send(socket_, part.data(), part.size(), MSG_NOSIGNAL);
      require(sent > 0 || errno == EINTR);
      if (sent > 0) part = part.subspan(sent);
    }
  }
}

void ParserStream::send_error(const InputError& error) {
  const std::string parts = error.message() + '\0' + error.hint() + '\0' + error.what();
  send_frame(std::as_bytes(std::span(parts)), true);
}

std::size_t ParserStream::receive_count(std::size_t element_bytes) {
  FrameHeader header{};
  receive_bytes(std::as_writable_bytes(std::span(&header, 1)));
  require(header.bytes <= kMaxFrameBytes);
  if (header.is_error != 0) {
    std::string bytes(header.bytes, '\0');
    receive_bytes(std::as_writable_bytes(std::span(bytes)));
    std::istringstream parts(bytes);
    std::string message;
    std::string hint;
    std::string report;
    for (std::string* part : {&message, &hint, &report}) std::getline(parts, *part, '\0');
    throw InputError::relayed(report, message, hint);
  }
  require(header.bytes % element_bytes == 0);
  return header.bytes / element_bytes;
}

void ParserStream::receive_bytes(std::span<std::byte> bytes) {
  // Waking up uses a little CPU time, by which a process that waits is told from one that is stuck.
  constexpr int kWakeUpEveryMs = 500;
  while (!bytes.empty()) {
    pollfd readable{.fd = socket_, .events = POLLIN};
    if (::poll(&readable, 1, kWakeUpEveryMs) <= 0) continue;
    const ssize_t received = ::recv(socket_, bytes.data(), bytes.size(), 0);
    require(received > 0);
    bytes = bytes.subspan(received);
  }
}

void run_isolated(const std::string& file_name, const std::function<void(ParserStream&)>& parser,
                  const std::function<void(ParserStream&)>& parent) {
  pid_t child = -1;
  // Declared first, so that the child has seen its socket close before it is waited for.
  const std::unique_ptr<pid_t, void (*)(const pid_t*)> reaper(&child, [](const pid_t* pid) {
    if (*pid > 0) ::waitpid(*pid, nullptr, 0);
  });
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("make a socket pair");
  const FileDescriptor ours(ends[0]);
  {
    const FileDescriptor theirs(ends[1]);
    child = ::fork();
    if (child < 0) throw_errno("start a process to parse " + file_name);
    if (child == 0) become_parser(theirs.get(), file_name, parser);
  }
  ParserStream stream(ours.get(), file_name);
  parent(stream);
}

}  // namespace headgate
