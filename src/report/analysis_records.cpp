#include <numeric>

#include "analysis/pareto.hpp"
#include "report/analysis.hpp"
#include "report/detail.hpp"

namespace fp4lab::report {
namespace {

void add_stats(io::JsonObject& record, const ErrorStats& stats) {
  for (const Measure& measure : measures()) record.emplace_back(measure.key, measure.of(stats));
  record.emplace_back("values", stats.values);
  record.emplace_back("non_finite", stats.non_finite);
}

io::JsonObject result_record(const TensorResult& tensor, const Scheme& scheme, std::size_t index) {
  io::JsonObject record = {{"source", tensor.source},
                           {"tensor", tensor.name},
                           {"shape", tensor.shape},
                           {"dtype", dtype_name(tensor.dtype)},
                           {"scheme", scheme.name()}};
  add_stats(record, tensor.stats[index]);
  add_use(record, tensor.use);
  if (!tensor.details.empty()) record.emplace_back("detail", detail_record(tensor.details[index]));
  return record;
}

/// One a scheme.
io::JsonArray total_records(const Analysis& analysis, const LabelGroup& group,
                            const LabelNames& by) {
  const std::vector<double> means = mean_sqnrs(analysis, group);
  io::JsonArray records;
  for (const ErrorStats& total : totals(analysis, group)) {
    io::JsonObject record = {{"scheme", analysis.schemes[records.size()].name()},
                             {"tensors", std::ssize(group.members)}};
    add_stats(record, total);
    record.emplace_back("mean_sqnr_db", means[records.size()]);
    records.emplace_back(with_labels(std::move(record), group.labels, by));
  }
  return records;
}

io::JsonArray group_records(const Analysis& analysis) {
  const LabelNames& by = analysis.labelling.by;
  io::JsonArray records;
  for (const LabelGroup& group : label_groups(labels_of(analysis.tensors), by)) {
    std::ranges::move(total_records(analysis, group, by), std::back_inserter(records));
  }
  return records;
}

LabelGroup every_tensor(const Analysis& analysis) {
  LabelGroup group;
  group.members.resize(analysis.tensors.size());
  std::iota(group.members.begin(), group.members.end(), 0);
  return group;
}

}  // namespace

std::vector<ErrorStats> totals(const Analysis& analysis) {
  return totals(analysis, every_tensor(analysis));
}

std::vector<ErrorStats> totals(const Analysis& analysis, const LabelGroup& group) {
  std::vector<ErrorStats> sums(analysis.schemes.size());
  for (const std::size_t member : group.members) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += analysis.tensors[member].stats[i];
  }
  return sums;
}

std::vector<double> mean_sqnrs(const Analysis& analysis) {
  return mean_sqnrs(analysis, every_tensor(analysis));
}

std::vector<double> mean_sqnrs(const Analysis& analysis, const LabelGroup& group) {
  std::vector<double> means(analysis.schemes.size());
  for (std::size_t i = 0; i < means.size(); ++i) {
    detail::FiniteMean mean;
    for (const std::size_t member : group.members)
      mean.add(analysis.tensors[member].stats[i].sqnr_db());
    means[i] = mean.value();
  }
  return means;
}

Records analysis_records(const Analysis& analysis) {
  const std::size_t schemes = analysis.schemes.size();
  return {.count = analysis.tensors.size() * schemes,
          .at =
              [&analysis, schemes](std::size_t i) {
                const TensorResult& tensor = analysis.tensors[i / schemes];
                return with_labels(
                    result_record(tensor, analysis.schemes[i % schemes], i % schemes),
                    tensor.labels, analysis.labelling.columns);
              },
          .extras = {{"totals", total_records(analysis, every_tensor(analysis), {})},
                     {"groups", group_records(analysis)},
                     {"skipped", skipped_records(analysis.skipped)},
                     {"errors", io::JsonArray(analysis.errors.begin(), analysis.errors.end())}}};
}

}  // namespace fp4lab::report
