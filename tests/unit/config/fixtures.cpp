#include "fixtures.hpp"

#include <fmt/format.h>
#include <openssl/pem.h>

#include <fstream>
#include <memory>
#include <sstream>

namespace headgate::test {
namespace {

class Description {
 public:
  template <typename... Parts>
  void line(const Parts&... parts) {
    (add(parts), ...);
    text_ += '\n';
  }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  template <typename T>
  void add(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      add(static_cast<int>(value));
    } else {
      text_ += fmt::format("{} ", value);
    }
  }
  template <typename T>
  void add(const std::vector<T>& items) {
    add('[');
    for (const T& item : items) add(item);
    add(']');
  }
  template <typename T>
  void add(const std::optional<T>& value) {
    value ? add(*value) : add("absent");
  }
  void add(Micros span) { add(span.count()); }
  void add(const std::filesystem::path& path) { add(path.string()); }
  void add(const ListenAddress& address) { add(to_string(address)); }
  void add(const Range& range) { add(to_string(range.first) + "-" + to_string(range.last)); }
  void add(const PortRange& ports) { add(fmt::format("{}-{}", ports.first, ports.last)); }
  void add(const SourceList::Written& written) { add(written.text); }
  void add(const ListFile& file) { add(file.path); }
  void add(const SourceList& list) { line(list.entries, list.files, list.proxies, list.tiers); }
  void add(const SlowDown& slow_down) { line(slow_down.above_share, slow_down.max); }
  void add(const AutoBanPolicy& bans) { line(bans.after, bans.durations, bans.ports); }
  void add(const EdgeLimit& limit) {
    line(limit.per, limit.unit, limit.count, limit.period, limit.burst, limit.shadow);
  }
  void add(const EdgeRule& rule) {
    line(rule.name, rule.from, rule.protocol, rule.ports, rule.source_ports, rule.syn, rule.limits);
  }
  void add(const Limit& limit) {
    line(limit.name, limit.counter_id, limit.algorithm, limit.per, limit.count, limit.burst,
         limit.period.length, limit.period.calendar_month, limit.unit, limit.shadow,
         limit.on_failure, limit.refund.count(), limit.tiers);
  }
  void add(const Route& route) {
    line(route.name, route.methods, route.path, route.action, route.exempt, route.tier_limits,
         route.cost, route.limits);
  }

  std::string text_;
};

template <typename Write>
std::string pem_text(Write write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  write(memory.get());
  char* bytes = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(memory.get(), &bytes));
  return {bytes, size};
}

}  // namespace

std::string refusal(std::string_view yaml, const std::filesystem::path& folder) {
  try {
    parse_policy(yaml, folder);
  } catch (const InputError& error) {
    std::string_view place = error.what();
    place = place.substr(0, place.find(" error: "));
    place.remove_prefix(place.find(':') + 1);
    return fmt::format("{} {}{}{}", place, error.message(), error.hint().empty() ? "" : " | ",
                       error.hint());
  }
  return "no error";
}

std::string file_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

TlsIdentity make_tls_identity() {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), nullptr);
  return {pem_text([&](BIO* out) { PEM_write_bio_X509(out, certificate.get()); }),
          pem_text([&](BIO* out) {
            PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

std::string describe(const Policy& policy) {
  const auto& [clients, edge, api, admin, store, tiers, routes, bans, anomalies, history, webhooks,
               log] = policy;
  Description text;
  text.line(clients.proxies.ranges(), clients.ipv6_prefix);
  text.line(edge.interfaces, edge.mode, edge.detach_on_exit, edge.max_sources, edge.networks,
            edge.allow, edge.deny, edge.promotion.lasts, edge.promotion.addresses_per_caller,
            edge.rules);
  text.line(api.listen, api.grpc_listen, api.metrics_listen, api.threads, api.token,
            api.tls.has_value(), api.headers, api.default_tier, api.key_header, api.ip_header,
            api.user_header, api.tenant_header, api.tier_header, api.request_id_header,
            api.allow.ranges(), api.limits);
  text.line(store.redis.has_value(), store.prefix, store.timeout, store.on_failure,
            store.max_memory_bytes);
  for (const auto& [name, tier] : tiers)
    text.line(name, tier.name, tier.unlimited, tier.limits, tier.slow_down);
  text.line(routes, bans, anomalies.factor, anomalies.at_least_count, anomalies.at_least_period,
            log.level, log.json);
  text.line(history.enabled, history.keep_hours, history.keep_days, history.max_unstored,
            history.max_disk_bytes, history.max_redis_bytes, webhooks.size());
  return text.text();
}

}  // namespace headgate::test
