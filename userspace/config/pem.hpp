#pragma once

#include <string>

#include "config/context.hpp"

// Certificates are checked as the policy loads, so that `validate` refuses what `run` would.
namespace headgate::config {

// The file that the value names, which holds CA certificates.
std::string read_certificates(const Value& value, const Context& context);

TlsIdentity read_tls_identity(const Value& value, const Context& context);
TlsIdentity read_tls_identity(const Value& certificate_file, const Value& key_file,
                              const Context& context);

}  // namespace headgate::config
