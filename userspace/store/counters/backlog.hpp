#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "limits/counter_store.hpp"
#include "store/counters/counters.hpp"
#include "store/counters/limit_copies.hpp"

namespace headgate {

// What was admitted on one counter without Redis.
struct Debt {
  const Limit* limit = nullptr;
  std::int64_t amount = 0;
  Instant since;
  // Names the delivery that will pay it. It is saved with the debt, so one that was paid just
  // before a crash is not paid again.
  std::uint64_t payment_id = 0;
  bool restored = false;  // so it may have been paid, and nothing is added to it
};

// Adjustments that Redis applies once, however often they are sent.
struct Delivery {
  std::string id;
  std::optional<TicketNumber> ticket;  // nothing is applied if another has settled it
  Instant charged_at;                  // a reset since then voids its refunds
  Instant expires_at;
  std::vector<Adjustment> adjustments;
};

// What one subject owes.
struct Arrears {
  std::vector<Debt> debts;
  std::vector<Delivery> unconfirmed;  // debts that were sent, and got no answer
  [[nodiscard]] bool empty() const { return debts.empty() && unconfirmed.empty(); }
};

// What this process still has to tell Redis, within a number of bytes. Any thread may call.
class Backlog {
 public:
  // Something that has been handed out for sending. It stays in the backlog until it is ended.
  template <typename Content>
  struct Sending {
    std::uint64_t number = 0;
    Content content;
  };
  // Empty arrears and a null delivery stand for their removal.
  struct Visitor {
    std::function<void(std::string_view subject, const Arrears&)> debtor;
    std::function<void(std::uint64_t number, const Delivery*)> delivery;
  };

  Backlog(std::size_t max_bytes, LimitCopies& limits);

  // Dropped, and counted, when the backlog is full.
  void add_debt(std::string_view subject, const Debt& debt);
  // Takes a refund off the debt that holds its charge, if any, and returns what is left of it.
  std::int64_t cancel_debt(const Adjustment& refund, Instant charged_at);
  // What is owed on the refund's counter, and was all admitted after the refund's charge.
  std::int64_t later_debt(const Adjustment& refund, Instant charged_at);
  void forget_debt(std::string_view subject, const Limit& limit);
  // Unless it returns nothing, end_payment() must follow, with what is still owed.
  Sending<Arrears> begin_payment(std::string_view subject);
  void end_payment(std::string_view subject, std::uint64_t number, Arrears unpaid);
  // Also while a payment is on its way.
  [[nodiscard]] bool owes(std::string_view subject) const;
  // Goes round, so that subjects which cannot be paid do not hold up the others.
  std::vector<std::string> next_debtors(std::size_t at_most);

  [[nodiscard]] bool has_room() const;
  void add_delivery(Delivery delivery);
  // Goes round too. end_delivery() must follow for each.
  std::vector<Sending<Delivery>> begin_deliveries(std::size_t at_most);
  void end_delivery(std::uint64_t number, bool finished);

  // For the state database.
  void take_changes(const Visitor& visit);
  void visit_saved(const Visitor& visit) const;
  void restore_debtor(std::string_view subject, Arrears arrears);
  void restore_delivery(std::uint64_t number, std::optional<Delivery> delivery);
  // Forgets all but what is on its way.
  void clear();

  // These two take no lock.
  [[nodiscard]] bool has_debts() const { return has_debts_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool empty() const { return bytes_.load(std::memory_order_relaxed) == 0; }
  // Adds its figures.
  void report(CountersHealth& health) const;

 private:
  struct Debtor {
    Arrears arrears;
    std::vector<Sending<Arrears>> payments;
    std::size_t bytes = 0;
    bool saved = false;  // at some time
    [[nodiscard]] Arrears all_owed() const;
  };
  using Debtors = std::map<std::string, Debtor, std::less<>>;
  struct Queued {
    Delivery delivery;
    bool sending = false;
  };
  using Deliveries = std::map<std::uint64_t, Queued>;

  // Removes the debtor if it owes nothing.
  void note_change(Debtors::iterator debtor);
  void erase_delivery(Deliveries::iterator queued);

  std::size_t max_bytes_;
  LimitCopies& limits_;
  mutable std::mutex mutex_;
  std::mt19937_64 payment_ids_;
  std::uint64_t next_number_ = 1;

  Debtors debtors_;
  std::string last_debtor_;
  std::set<std::string_view> unsaved_debtors_;
  std::vector<std::string> removed_debtors_;  // still in the database

  Deliveries deliveries_;
  std::uint64_t last_delivery_ = 0;
  std::uint64_t first_unsaved_delivery_ = 0;
  std::vector<std::uint64_t> removed_deliveries_;  // still in the database

  std::uint64_t dropped_ = 0;
  std::atomic<std::size_t> bytes_ = 0;
  std::atomic<bool> has_debts_ = false;
};

}  // namespace headgate
