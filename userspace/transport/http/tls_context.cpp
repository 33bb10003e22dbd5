#include "transport/http/tls_context.hpp"

#include <string>

#include "base/input_error.hpp"

namespace headgate {

TlsContext make_tls_context(const TlsIdentity& identity) {
  namespace asio = boost::asio;
  auto context = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  // Without this, OpenSSL asks the terminal for the password of an encrypted key.
  context->set_password_callback([](std::size_t, auto) { return std::string(); });
  boost::system::error_code error;
  if (context->use_certificate_chain(asio::buffer(identity.certificate_pem), error)) {
    throw InputError("api.tls.certificate cannot be used: " + error.message(),
                     "give a PEM file with the server's certificate first, then its chain");
  }
  if (context->use_private_key(asio::buffer(identity.key_pem), asio::ssl::context::pem, error) ||
      SSL_CTX_check_private_key(context->native_handle()) != 1) {
    throw InputError("api.tls.key is not the key of api.tls.certificate",
                     "give the certificate's own private key, in PEM form with no password");
  }
  return context;
}

}  // namespace headgate
