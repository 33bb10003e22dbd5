#pragma once

// Lists and tables come from the internet, so a process that has privileges parses each in a child
// that has none. What comes back is plain arrays, which the parent checks.

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/input_error.hpp"

namespace headgate {

// From now on parsers run in children that first call `drop_privileges`; with null, in this
// process. It must have no other thread meanwhile.
void isolate_parsers(void (*drop_privileges)());
bool parsers_are_isolated();

// One end of the stream between a parser and its parent.
class ParserStream {
 public:
  ParserStream(int socket, const std::string& file_name) : socket_(socket), file_name_(file_name) {}

  template <typename Array>
  void send(const Array& array) {
    static_assert(std::is_trivially_copyable_v<typename Array::value_type>);
    send_frame(std::as_bytes(std::span(array)), false);
  }

  // A vector or a string. Throws the InputError that the parser threw, or one that says it failed.
  template <typename Array>
  Array receive() {
    Array array(receive_count(sizeof(typename Array::value_type)), typename Array::value_type{});
    receive_bytes(std::as_writable_bytes(std::span(array)));
    return array;
  }

  void send_error(const InputError& error);
  // Throws as if the parser had crashed.
  void require(bool is_sound) const;

 private:
  void send_frame(std::span<const std::byte> bytes, bool is_error);
  std::size_t receive_count(std::size_t element_bytes);
  void receive_bytes(std::span<std::byte> bytes);

  int socket_;
  const std::string& file_name_;
};

// Runs `parser` in a child, and `parent` here.
void run_isolated(const std::string& file_name, const std::function<void(ParserStream&)>& parser,
                  const std::function<void(ParserStream&)>& parent);

}  // namespace headgate
