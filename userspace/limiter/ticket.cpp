#include "limiter/ticket.hpp"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <array>
#include <stdexcept>

#include "base/sized_text.hpp"

namespace headgate {
namespace {

// Hosts of different releases settle each other's tickets, so a new layout needs a new version.
constexpr std::uint64_t kTicketVersion = 1;
// Of HMAC-SHA256. A multiple of three needs no padding in Base64.
constexpr std::size_t kSignatureBytes = 18;

struct TicketReader {
  std::string_view rest;
  bool broken = false;

  std::uint64_t number() {
    const auto value = take_varint(rest);
    broken |= !value;
    return value.value_or(0);
  }

  std::int64_t signed_number() { return static_cast<std::int64_t>(number()); }

  std::string text() {
    const auto value = take_sized(rest);
    broken |= !value;
    return std::string(value.value_or(""));
  }
};

const unsigned char* as_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

void append_base64(const unsigned char* bytes, std::size_t size, std::string& out) {
  const std::size_t start = out.size();
  out.resize(start + (size + 2) / 3 * 4);
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(&out[start]), bytes, static_cast<int>(size));
}

}  // namespace

void pack_ticket(const Ticket& ticket, std::string& out) {
  out.clear();
  append_varint(out, kTicketVersion);
  append_varint(out, ticket.charged_at.time_since_epoch().count());
  append_varint(out, ticket.issuer);
  append_varint(out, ticket.serial);
  append_sized(out, ticket.tier);
  append_sized(out, ticket.route);
  append_varint(out, ticket.entries.size());
  std::string_view previous_subject;
  for (const Ticket::Entry& entry : ticket.entries) {
    append_varint(out, entry.counter_id);
    // No subject is empty, so that can stand for a repeat.
    append_sized(out, entry.subject == previous_subject ? std::string_view() : entry.subject);
    append_varint(out, entry.amount);
    append_varint(out, entry.receipt);
    previous_subject = entry.subject;
  }
  append_sized(out, ticket.subject);
  append_sized(out, ticket.tenant);
  append_varint(out, ticket.use.owners.size());
  for (const std::string& owner : ticket.use.owners) append_sized(out, owner);
  append_varint(out, ticket.use.cost);
  append_varint(out, ticket.use.units.size());
  for (const auto& [unit, amount] : ticket.use.units) {
    append_sized(out, unit);
    append_varint(out, amount);
  }
}

std::optional<Ticket> unpack_ticket(std::string_view bytes) {
  TicketReader in{bytes};
  if (in.number() != kTicketVersion) return std::nullopt;
  Ticket ticket{.charged_at = Instant(Micros(in.signed_number())),
                .issuer = in.number(),
                .serial = in.number(),
                .tier = in.text(),
                .route = in.text()};
  for (std::uint64_t left = in.number(); left > 0 && !in.broken; --left) {
    Ticket::Entry entry{in.number(), in.text(), in.signed_number(), in.signed_number()};
    if (entry.subject.empty() && !ticket.entries.empty())
      entry.subject = ticket.entries.back().subject;
    ticket.entries.push_back(std::move(entry));
  }
  // A ticket of release 0.1.0 ends here, but for the zeros of Base64's padding.
  constexpr std::size_t kMostPaddingBytes = 2;
  if (in.rest.size() > kMostPaddingBytes) {
    ticket.subject = in.text();
    ticket.tenant = in.text();
    for (std::uint64_t left = in.number(); left > 0 && !in.broken; --left)
      ticket.use.owners.push_back(in.text());
    ticket.use.cost = in.signed_number();
    for (std::uint64_t left = in.number(); left > 0 && !in.broken; --left) {
      std::string unit = in.text();
      ticket.use.units.emplace_back(std::move(unit), in.signed_number());
    }
  }
  if (in.broken) return std::nullopt;
  return ticket;
}

struct TicketSigner::Mac {
  std::unique_ptr<EVP_MAC, decltype(&EVP_MAC_free)> hmac{EVP_MAC_fetch(nullptr, "HMAC", nullptr),
                                                         EVP_MAC_free};
  std::unique_ptr<EVP_MAC_CTX, decltype(&EVP_MAC_CTX_free)> context{
      hmac ? EVP_MAC_CTX_new(hmac.get()) : nullptr, EVP_MAC_CTX_free};
};

TicketSigner::TicketSigner(const SecretHash& key) : key_(key), mac_(std::make_unique<Mac>()) {
  std::string digest = "SHA256";
  const std::array parameters{
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_end()};
  if (!mac_->context ||
      EVP_MAC_init(mac_->context.get(), key.data(), key.size(), parameters.data()) != 1)
    throw std::runtime_error("OpenSSL has no HMAC-SHA256");
}

TicketSigner::~TicketSigner() = default;

void TicketSigner::append_signature(std::string_view signed_text, std::string& out) {
  EVP_MAC_CTX* context = mac_->context.get();
  SecretHash signature;
  std::size_t size = 0;
  if (EVP_MAC_init(context, nullptr, 0, nullptr) != 1 ||
      EVP_MAC_update(context, as_bytes(signed_text), signed_text.size()) != 1 ||
      EVP_MAC_final(context, signature.data(), &size, signature.size()) != 1)
    throw std::runtime_error("OpenSSL cannot compute HMAC-SHA256");
  append_base64(signature.data(), kSignatureBytes, out);
}

void TicketSigner::sign(const Ticket& ticket, std::string& text) {
  pack_ticket(ticket, scratch_);
  text.clear();
  append_base64(as_bytes(scratch_), scratch_.size(), text);
  text += '.';
  append_signature(text, text);
}

std::optional<Ticket> TicketSigner::open(std::string_view text) {
  const std::size_t dot = text.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const std::string_view offered = text.substr(dot + 1);
  scratch_.clear();
  append_signature(text.substr(0, dot + 1), scratch_);
  if (offered.size() != scratch_.size() ||
      CRYPTO_memcmp(offered.data(), scratch_.data(), offered.size()) != 0)
    return std::nullopt;
  scratch_.resize(dot);
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(scratch_.data()),
                                   as_bytes(text), static_cast<int>(dot));
  if (size < 0) return std::nullopt;
  return unpack_ticket({scratch_.data(), static_cast<std::size_t>(size)});
}

}  // namespace headgate
