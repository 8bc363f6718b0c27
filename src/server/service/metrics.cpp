#include "server/service/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <cmath>

#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

Labels with(Labels labels, const char* name, std::string_view value) {
  labels.push_back({name, std::string(value)});
  return labels;
}

class Page {
 public:
  void counter(const char* name, const char* help, const Labels& labels, uint64_t value) {
    add(MetricType::Counter, name, help, labels).counter.value = static_cast<double>(value);
  }

  void gauge(const char* name, const char* help, const Labels& labels, int64_t value) {
    add(MetricType::Gauge, name, help, labels).gauge.value = static_cast<double>(value);
  }

  template <const auto& kBounds>
  void histogram(const char* name, const char* help, const Labels& labels, const Histogram<kBounds>& values) {
    auto& histogram = add(MetricType::Histogram, name, help, labels).histogram;
    histogram.sample_sum = values.sum;
    for (size_t i = 0; i < values.counts.size(); ++i)
      histogram.bucket.push_back(
          {histogram.sample_count += values.counts[i], i < kBounds.size() ? kBounds[i] : HUGE_VAL});
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& add(MetricType type, const char* name, const char* help, const Labels& labels) {
    auto family = std::find_if(families_.begin(), families_.end(), [&](const auto& one) { return one.name == name; });
    if (family == families_.end()) family = families_.insert(family, {name, help, type});
    for (auto& label : family->metric.emplace_back().label = labels) label.value = without_controls(label.value);
    return family->metric.back();
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_model(Page& page, const ServedModel& model) {
  const Labels labels{{"model", model.name()}, {"version", model.version()}};
  const Statistics all = model.statistics();
  for (size_t i = 0; i < kOutcomes.size(); ++i)
    page.counter("whimbrel_requests_total", "Inferences by outcome", with(labels, "outcome", kOutcomes[i]),
                 all.outcomes[i]);
  page.histogram("whimbrel_request_seconds", "From a successful request's arrival to its reply", labels,
                 all.success.seconds);
  page.histogram("whimbrel_queue_seconds", "A successful request's wait", labels, all.queue.seconds);
  page.histogram("whimbrel_compute_seconds", "The run that a successful request was in", labels, all.compute.seconds);
  page.histogram("whimbrel_batch_rows", "The rows of a run", labels, all.batch_rows);
  page.gauge("whimbrel_queue_depth", "Requests that wait", labels, model.queued());
  for (const InstanceDiagnostics& instance : model.diagnostics().instances) {
    // Prometheus keeps "instance" for the scraped address.
    const Labels own = with(labels, "index", std::to_string(instance.index));
    page.gauge("whimbrel_instance_healthy", "1 if the instance takes requests", own,
               instance.health == Health::Healthy);
    page.gauge("whimbrel_instance_active_runs", "Runs under way", own, instance.active_requests);
    page.counter("whimbrel_instance_recoveries_total", "Rebuilds after a failure", own, instance.recoveries);
  }
}

void add_replies(Page& page, const char* protocol, const ReplyCounts& counts) {
  for (size_t status = 0; status < counts.size(); ++status) {
    if (counts[status] == 0) continue;
    page.counter("whimbrel_replies_total", "Replies of any kind, by HTTP's status",
                 {{"protocol", protocol}, {"status", std::to_string(status)}}, counts[status]);
  }
}

}  // namespace

std::string metrics_text(const Service& service) {
  Page page;
  page.gauge("whimbrel_ready", "1 if the server is ready", {}, service.ready());
  page.gauge("whimbrel_http_connections", "Open HTTP connections", {}, service.http_connections);
  page.gauge("whimbrel_buffered_bytes", "Bodies, inputs and replies that are held", {}, service.gate.bytes());
  add_replies(page, "http", service.http_replies);
  add_replies(page, "grpc", service.grpc_replies);
  for (const auto& [model, count] : service.repository.load_failures())
    page.counter("whimbrel_load_failures_total", "Loads that failed", {{"model", model}}, count);
  for (const auto& model : service.repository.served()) add_model(page, *model);
  return page.text();
}

}  // namespace whimbrel::server
