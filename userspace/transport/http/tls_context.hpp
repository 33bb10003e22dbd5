#pragma once

#include <memory>

#include <boost/asio/ssl/context.hpp>

#include "net/listener.hpp"

namespace headgate {

using TlsContext = std::shared_ptr<boost::asio::ssl::context>;

// For a server. Throws InputError if the certificate or key cannot be used.
TlsContext make_tls_context(const TlsIdentity& identity);

}  // namespace headgate
