#pragma once

// What an error may show of a configuration. A secret can be anywhere in one that is wrong: under a
// key that does not exist, where its file's name belongs, or on a line of its own.

#include <string>
#include <string_view>

namespace headgate::config {

// With an asterisk for each character that may belong to a password, a token or a key. Names,
// quantities, addresses and paths stay, since the message is about them.
std::string conceal_secrets(std::string_view text);

// Likewise for a line of the file, without its comment.
std::string conceal_line(std::string_view line);

// Whether it starts or ends as the path of a file does.
bool looks_like_path(std::string_view text);
// For a message, since a key may have been given in its place.
std::string path_unless_secret(const std::string& path);

}  // namespace headgate::config
