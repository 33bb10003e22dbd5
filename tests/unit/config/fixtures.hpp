#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/load_policy.hpp"

namespace headgate::test {

// The whole report of the InputError that `action` throws.
template <typename Action>
std::string report_of(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

// "LINE:COLUMN: message | hint" for a configuration that does not load.
std::string refusal(std::string_view yaml, const std::filesystem::path& folder = ".");

std::string file_text(const std::filesystem::path& path);

// A new self-signed certificate and its key.
TlsIdentity make_tls_identity();

// Every setting as text, so that two policies can be compared.
std::string describe(const Policy& policy);

}  // namespace headgate::test
