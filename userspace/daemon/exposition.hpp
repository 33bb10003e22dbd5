#pragma once

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <string>
#include <utility>
#include <vector>

namespace headgate {

// Metrics whose names share a prefix, in Prometheus's text format.
class Exposition {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  explicit Exposition(std::string prefix) : prefix_(std::move(prefix)) {}

  // Each of these starts a family, to which add() then appends.
  Exposition& counter(const char* name, const char* help) {
    return start(name, help, prometheus::MetricType::Counter);
  }
  Exposition& gauge(const char* name, const char* help) {
    return start(name, help, prometheus::MetricType::Gauge);
  }

  template <class Number>
  Exposition& add(Number value, Labels labels = {}) {
    auto& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    return *this;
  }

  prometheus::ClientMetric::Histogram& histogram(const char* name, const char* help,
                                                 Labels labels = {}) {
    start(name, help, prometheus::MetricType::Histogram);
    auto& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    return metric.histogram;
  }

  [[nodiscard]] std::string text() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  Exposition& start(const char* name, const char* help, prometheus::MetricType type) {
    families_.push_back({.name = prefix_ + name, .help = help, .type = type});
    return *this;
  }

  std::string prefix_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace headgate
