#include "config/jwk_set.hpp"

#include <fmt/format.h>
#include <openssl/core_names.h>
#include <openssl/ecdsa.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>

#include <boost/json/parse.hpp>

#include "base/base64.hpp"
#include "base/input_error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

template <typename T>
using OpenSslPtr = std::unique_ptr<T, void (*)(T*)>;

constexpr std::size_t kP256Bytes = 32;

const unsigned char* octets(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

BIGNUM* new_big_number(std::string_view big_endian) {
  return BN_bin2bn(octets(big_endian), static_cast<int>(big_endian.size()), nullptr);
}

std::string jwk_bytes(const json::object& jwk, std::string_view name) {
  return base64_decode(string_member(jwk, name)).value_or("");
}

// Null if the parameters make no key.
EVP_PKEY* new_public_key(const char* type, OSSL_PARAM_BLD* builder) {
  const OpenSslPtr<OSSL_PARAM> parameters(OSSL_PARAM_BLD_to_param(builder), OSSL_PARAM_free);
  const OpenSslPtr<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_from_name(nullptr, type, nullptr),
                                         EVP_PKEY_CTX_free);
  EVP_PKEY* key = nullptr;
  if (EVP_PKEY_fromdata_init(context.get()) == 1)
    EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, parameters.get());
  return key;
}

EVP_PKEY* new_rsa_key(const json::object& jwk, OSSL_PARAM_BLD* builder) {
  const OpenSslPtr<BIGNUM> modulus(new_big_number(jwk_bytes(jwk, "n")), BN_free);
  const OpenSslPtr<BIGNUM> exponent(new_big_number(jwk_bytes(jwk, "e")), BN_free);
  // RFC 7518 sets the least. The upper bounds are on what one verification costs, and with an
  // exponent of 1 anyone could sign.
  const int bits = BN_num_bits(modulus.get());
  const int exponent_bits = BN_num_bits(exponent.get());
  if (bits < 2048 || bits > 8192 || exponent_bits < 2 || exponent_bits > 64) return nullptr;
  OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus.get());
  OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent.get());
  return new_public_key("RSA", builder);
}

EVP_PKEY* new_p256_key(const json::object& jwk, OSSL_PARAM_BLD* builder) {
  std::string point = "\x04";  // SEC 1: uncompressed
  for (const std::string_view name : {"x", "y"}) {
    const std::string coordinate = jwk_bytes(jwk, name);
    if (coordinate.size() > kP256Bytes) return nullptr;
    point.append(kP256Bytes - coordinate.size(), '\0').append(coordinate);
  }
  OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, "P-256", 0);
  OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size());
  return new_public_key("EC", builder);
}

// Its key is null if it is of no use here.
Jwk read_jwk(const json::object& jwk) {
  const OpenSslPtr<OSSL_PARAM_BLD> builder(OSSL_PARAM_BLD_new(), OSSL_PARAM_BLD_free);
  const std::string_view type = string_member(jwk, "kty");
  const std::string_view curve = string_member(jwk, "crv");
  Jwk read{.id = std::string(string_member(jwk, "kid"))};
  EVP_PKEY* key = nullptr;
  if (type == "RSA") {
    read.algorithm = "RS256";
    key = new_rsa_key(jwk, builder.get());
  } else if (type == "EC" && curve == "P-256") {
    read.algorithm = "ES256";
    key = new_p256_key(jwk, builder.get());
  } else if (type == "OKP" && (curve == "Ed25519" || curve == "Ed448")) {
    read.algorithm = "EdDSA";
    const std::string point = jwk_bytes(jwk, "x");
    key = EVP_PKEY_new_raw_public_key(curve == "Ed448" ? EVP_PKEY_ED448 : EVP_PKEY_ED25519, nullptr,
                                      octets(point), point.size());
  }
  ERR_clear_error();
  read.key.reset(key, EVP_PKEY_free);
  const std::string_view use = string_member(jwk, "use");
  const std::string_view algorithm = string_member(jwk, "alg");
  if ((!use.empty() && use != "sig") ||
      (!algorithm.empty() && algorithm != read.algorithm && algorithm != curve))
    read.key.reset();
  return read;
}

// RFC 7518 writes r and s side by side, and OpenSSL takes them in DER.
std::string ecdsa_signature_as_der(std::string_view signature) {
  if (signature.size() != 2 * kP256Bytes) return {};
  const OpenSslPtr<ECDSA_SIG> pair(ECDSA_SIG_new(), ECDSA_SIG_free);
  ECDSA_SIG_set0(pair.get(), new_big_number(signature.substr(0, kP256Bytes)),
                 new_big_number(signature.substr(kP256Bytes)));
  std::string der(static_cast<std::size_t>(i2d_ECDSA_SIG(pair.get(), nullptr)), '\0');
  auto* next = reinterpret_cast<unsigned char*>(der.data());
  i2d_ECDSA_SIG(pair.get(), &next);
  return der;
}

}  // namespace

bool Jwk::verifies(std::string_view signed_text, std::string_view signature) const {
  const std::string encoded =
      algorithm == "ES256" ? ecdsa_signature_as_der(signature) : std::string(signature);
  const OpenSslPtr<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const EVP_MD* digest = algorithm == "EdDSA" ? nullptr : EVP_sha256();
  const bool verified =
      EVP_DigestVerifyInit(context.get(), nullptr, digest, nullptr, key.get()) == 1 &&
      EVP_DigestVerify(context.get(), octets(encoded), encoded.size(), octets(signed_text),
                       signed_text.size()) == 1;
  // The queue belongs to the thread, whose TLS connections would take the error for their own.
  ERR_clear_error();
  return verified;
}

JwkSetPtr parse_jwk_set(std::string_view text) {
  json::error_code error;
  const json::value document = json::parse(without_byte_order_mark(text), error);
  if (error || !document.is_object())
    throw InputError("the key set is not a JSON object", R"(a JWKS is {"keys": [...]})");
  const json::object& top = document.get_object();
  if (top.contains("jwks_uri"))
    throw InputError("this is an OpenID configuration, not a key set", "use its jwks_uri");
  const json::value* list = top.if_contains("keys");
  const json::array entries =
      list != nullptr && list->is_array() ? list->get_array() : json::array(1, document);
  if (entries.size() > kMaxJwks)
    throw InputError(fmt::format("the key set has over {} keys", kMaxJwks));
  auto keys = std::make_shared<JwkSet>();
  for (const json::value& entry : entries) {
    if (!entry.is_object()) continue;
    if (Jwk jwk = read_jwk(entry.get_object()); jwk.key) keys->push_back(std::move(jwk));
  }
  if (keys->empty()) {
    throw InputError("the key set has no public key for RS256, ES256 or EdDSA",
                     "an RSA key needs from 2,048 to 8,192 bits");
  }
  return keys;
}

}  // namespace headgate
