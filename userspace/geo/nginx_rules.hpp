#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "geo/list_options.hpp"
#include "net/address.hpp"

namespace headgate {

// The `allow` and `deny` lines of an nginx file, of which the first that matches an address
// decides; and its `set_real_ip_from` lines, which count as `allow`.
class NginxRules {
 public:
  using Visitor = std::function<void(std::string_view network, std::size_t line)>;

  NginxRules(const std::string& file_name, ListUse use) : file_name_(file_name), use_(use) {}

  // False if the line is not nginx's. Throws InputError with no place.
  bool add_line(std::string_view line, std::size_t number);
  // Gives what the rules deny, or what they allow, whichever the list is for. Throws InputError.
  void visit(const Visitor& visit) const;

 private:
  struct Rule {
    bool denies = false;
    std::string text;
    Prefix prefix;  // unless the text is "all"
    std::size_t line = 0;
  };

  [[nodiscard]] bool wants_denied() const;

  const std::string& file_name_;
  ListUse use_;
  std::vector<Rule> rules_;  // none after "all", since no address gets there
};

}  // namespace headgate
