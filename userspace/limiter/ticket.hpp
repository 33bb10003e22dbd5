#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/records.hpp"

namespace headgate {

// What a request has put into the history.
struct MeteredUse {
  using Unit = std::pair<std::string, std::int64_t>;
  std::vector<std::string> owners;  // each a packed UsageOwner; none: it is not in the history
  std::int64_t cost = 0;
  std::vector<Unit> units;
  bool operator==(const MeteredUse&) const = default;
};

// All that a settlement needs to know of a decision, so that no host has to remember it.
struct Ticket {
  struct Entry {
    std::uint64_t counter_id = 0;
    std::string subject;
    std::int64_t amount = 0;
    std::int64_t receipt = 0;
    bool operator==(const Entry&) const = default;
  };
  Instant charged_at;
  std::uint64_t issuer = 0;  // random; with `serial` it names the ticket
  std::uint64_t serial = 0;
  std::string tier;
  std::string route;
  std::vector<Entry> entries;
  // Release 0.1.0 neither writes nor reads what follows.
  std::string subject;  // the caller's
  std::string tenant;   // its id
  MeteredUse use;
  bool operator==(const Ticket&) const = default;
};

// The bytes that are signed. unpack_ticket() takes any bytes, and ignores those after the end.
void pack_ticket(const Ticket& ticket, std::string& out);
std::optional<Ticket> unpack_ticket(std::string_view bytes);

// Turns tickets into text that only a holder of the key can make. One thread at a time.
class TicketSigner {
 public:
  explicit TicketSigner(const SecretHash& key);
  ~TicketSigner();

  [[nodiscard]] const SecretHash& key() const { return key_; }
  void sign(const Ticket& ticket, std::string& text);
  // Nothing unless the text is, to the letter, one that this key signed.
  std::optional<Ticket> open(std::string_view text);

 private:
  void append_signature(std::string_view signed_text, std::string& out);

  struct Mac;
  SecretHash key_;
  std::unique_ptr<Mac> mac_;
  std::string scratch_;
};

}  // namespace headgate
