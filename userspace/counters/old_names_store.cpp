#include "counters/old_names_store.hpp"

#include <algorithm>
#include <list>
#include <utility>
#include <vector>

namespace headgate {
namespace {

template <typename Request>
struct Translated {
  explicit Translated(Request given) : request(std::move(given)) {}

  const Limit* with_id(const Limit& limit, std::uint64_t counter_id) {
    limits.emplace_back(limit).counter_id = counter_id;
    return &limits.back();
  }

  Request request;
  std::list<Limit> limits;
};

class OldNamesStore final : public CounterStore {
 public:
  OldNamesStore(std::unique_ptr<CounterStore> store, const RetiredQuotas& retired)
      : store_(std::move(store)), retired_(retired) {}

  void charge(const ChargeRequest& request, Charged done) override {
    forward(&CounterStore::charge, request, &ChargeRequest::charges, std::move(done));
  }
  void settle(const Settlement& settlement, Settled done) override {
    forward(&CounterStore::settle, settlement, &Settlement::adjustments, std::move(done));
  }
  // Under the old names too, or their use would return with a rename back.
  void reset(const ChargeRequest& request, Emptied done) override {
    const auto widened = std::make_shared<Translated<ChargeRequest>>(request);
    std::vector<Charge>& charges = widened->request.charges;
    for (const Charge& charge : request.charges) {
      for (auto& old : retired_.old_counters(*charge.limit, charge.subject)) {
        const auto names_it = [&](const Charge& it) {
          return it.limit->counter_id == old.id && it.subject == old.subject;
        };
        if (std::ranges::none_of(charges, names_it))
          charges.push_back({widened->with_id(*charge.limit, old.id), std::move(old.subject)});
      }
    }
    store_->reset(widened->request,
                  [widened, done = std::move(done)](bool succeeded) { done(succeeded); });
  }

 private:
  template <typename Request, typename Item, typename Done>
  void forward(void (CounterStore::*call)(const Request&, Done), const Request& request,
               std::vector<Item> Request::* items, Done done) {
    std::shared_ptr<Translated<Request>> translated;
    for (std::size_t index = 0; retired_.any() && index < (request.*items).size(); ++index) {
      const Item& given = (request.*items)[index];
      auto old = retired_.stand_in(*given.limit, given.subject);
      if (!old) continue;
      if (!translated) translated = std::make_shared<Translated<Request>>(request);
      Item& item = (translated->request.*items)[index];
      item.limit = translated->with_id(*given.limit, old->id);
      item.subject = std::move(old->subject);
    }
    if (!translated) return (*store_.*call)(request, std::move(done));
    (*store_.*call)(translated->request,
                    [translated, done = std::move(done)](const auto& result) { done(result); });
  }

  std::unique_ptr<CounterStore> store_;
  const RetiredQuotas& retired_;
};

}  // namespace

std::unique_ptr<CounterStore> make_old_names_store(std::unique_ptr<CounterStore> store,
                                                   const RetiredQuotas& retired) {
  return std::make_unique<OldNamesStore>(std::move(store), retired);
}

}  // namespace headgate
