#include "counters/old_names_store.hpp"

#include <list>
#include <utility>
#include <vector>

namespace headgate {
namespace {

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
  void reset(const ChargeRequest& request, Emptied done) override {
    forward(&CounterStore::reset, request, &ChargeRequest::charges, std::move(done));
  }

 private:
  template <typename Request, typename Item, typename Done>
  void forward(void (CounterStore::*call)(const Request&, Done), const Request& request,
               std::vector<Item> Request::* items, Done done) {
    struct Translated {
      Request request;
      std::list<Limit> limits;
    };
    std::shared_ptr<Translated> translated;
    for (std::size_t index = 0; retired_.any() && index < (request.*items).size(); ++index) {
      const Item& given = (request.*items)[index];
      auto old = retired_.stand_in(given.limit->counter_id, given.subject);
      if (!old) continue;
      if (!translated) translated = std::make_shared<Translated>(Translated{request});
      Limit& limit = translated->limits.emplace_back(*given.limit);
      limit.counter_id = old->id;
      Item& item = (translated->request.*items)[index];
      item.limit = &limit;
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
