#include "config/pem.hpp"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <vector>

namespace headgate::config {
namespace {

// Without this, OpenSSL asks the terminal for a passphrase.
int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

template <typename T>
auto decode_pem(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                void (*release)(T*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> bytes(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  std::unique_ptr<T, void (*)(T*)> object(read(bytes.get(), nullptr, no_passphrase, nullptr),
                                          release);
  ERR_clear_error();
  return object;
}

// When each certificate's validity ends. Throws if one is cut short or damaged, since a chain that
// has lost its end still starts with a good certificate.
std::vector<Instant> certificate_expiries(const std::string& pem, const Value& value) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> bytes(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  std::vector<Instant> expiries;
  while (const std::unique_ptr<X509, decltype(&X509_free)> certificate{
      PEM_read_bio_X509(bytes.get(), nullptr, no_passphrase, nullptr), X509_free}) {
    std::tm not_after{};
    ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &not_after);
    expiries.emplace_back(std::chrono::seconds(::timegm(&not_after)));
  }
  const bool reached_the_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  if (expiries.empty())
    value.fail(fmt::format("{} holds no certificate in PEM form", value.quoted()));
  if (!reached_the_end) {
    value.fail(fmt::format("certificate {} of {} is cut short or damaged", expiries.size() + 1,
                           value.quoted()));
  }
  return expiries;
}

void note_expiry(Instant expires_at, const Value& value, const Context& context) {
  context.files.named().certificates[context.path(value, value.text())] = expires_at;
  if (expires_at > system_now()) return;
  context.warn(value.where(), fmt::format("the certificate in {} expired at {}; renew it",
                                          value.quoted(), format_instant(expires_at)));
}

}  // namespace

std::string read_certificates(const Value& value, const Context& context) {
  const std::string& pem = context.file(value);
  // A bundle is of use while any of its certificates is.
  note_expiry(std::ranges::max(certificate_expiries(pem, value)), value, context);
  return pem;
}

TlsIdentity read_tls_identity(const Value& value, const Context& context) {
  const Mapping keys(value, "tls", {"certificate", "key"});
  const std::string hint = "write {certificate: api.crt, key: api.key}";
  const Value certificate_file = keys.require("certificate", hint);
  return read_tls_identity(certificate_file, keys.require("key", hint), context);
}

TlsIdentity read_tls_identity(const Value& certificate_file, const Value& key_file,
                              const Context& context) {
  TlsIdentity identity{context.file(certificate_file), context.file(key_file)};
  // A chain is of use only while all of its certificates are.
  note_expiry(std::ranges::min(certificate_expiries(identity.certificate_pem, certificate_file)),
              certificate_file, context);

  const auto key = decode_pem(identity.key_pem, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) {
    key_file.fail(fmt::format("{} holds no private key in PEM form", key_file.quoted()),
                  "the key must have no passphrase");
  }
  const auto certificate = decode_pem(identity.certificate_pem, PEM_read_bio_X509, X509_free);
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    ERR_clear_error();
    key_file.fail(
        fmt::format("{} is not the key of {}", key_file.quoted(), certificate_file.quoted()),
        "in a chain, the key's own certificate comes first");
  }
  return identity;
}

}  // namespace headgate::config
