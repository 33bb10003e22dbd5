#include "fuzz/targets.hpp"
#include "limiter/ticket.hpp"

namespace headgate::fuzz {
namespace {

bool check_ticket(std::string_view bytes) {
  static TicketSigner ours(SecretHash{1});
  static TicketSigner theirs(SecretHash{2});
  require(!ours.open(bytes), "no text opens unless it was signed");
  const auto ticket = unpack_ticket(bytes);
  if (!ticket) return false;

  std::string packed;
  pack_ticket(*ticket, packed);
  require(unpack_ticket(packed) == ticket, "a ticket round-trips");
  const auto part = unpack_ticket(packed.substr(0, ticket->serial % packed.size()));
  require(!part || (part->entries == ticket->entries && part->use == MeteredUse()),
          "part of a ticket is none, or is what release 0.1.0 wrote");

  std::string text;
  ours.sign(*ticket, text);
  require(ours.open(text) == ticket, "a signed ticket opens");
  require(!theirs.open(text), "another key does not open it");
  require(!ours.open(text + "=") && !ours.open(" " + text), "nothing can be added to it");
  char& letter = text[ticket->serial % text.size()];
  letter = static_cast<char>(letter ^ 1 << ticket->issuer % 8);
  require(!ours.open(text), "no bit of it can change");
  return true;
}

}  // namespace

Target tickets() {
  Ticket ticket{Instant(std::chrono::days(20'000)), 77, 3, "free", "login"};
  std::string bare;
  pack_ticket(ticket, bare);
  ticket.entries = {{1, "key:k1", 5, 9}, {2, "key:k1", 0, -1}, {UINT64_MAX, "ip:192.0.2.1", 1, 0}};
  ticket.subject = "key:k1";
  ticket.use = {{"owner"}, 5, {{"tokens", 1200}}};
  std::string charged;
  pack_ticket(ticket, charged);
  std::string signed_text;
  TicketSigner(SecretHash{3}).sign(ticket, signed_text);
  return {"tickets",
          check_ticket,
          {bare, charged, signed_text},
          {".", "=", "\x80", "\xff\xff\xff\xff"}};
}

}  // namespace headgate::fuzz
