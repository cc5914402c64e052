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
  if (!tensor.details.empty()) record.emplace_back("detail", detail_record(tensor.details[index]));
  return record;
}

io::JsonObject total_record(const Scheme& scheme, std::int64_t tensors, const ErrorStats& total) {
  io::JsonObject record = {{"scheme", scheme.name()}, {"tensors", tensors}};
  add_stats(record, total);
  return record;
}

io::JsonArray total_records(const Analysis& analysis) {
  io::JsonArray records;
  for (const ErrorStats& total : totals(analysis)) {
    records.emplace_back(
        total_record(analysis.schemes[records.size()], std::ssize(analysis.tensors), total));
  }
  return records;
}

io::JsonArray group_records(const Analysis& analysis) {
  const LabelNames& by = analysis.labelling.by;
  io::JsonArray records;
  for (const LabelGroup& group : label_groups(labels_of(analysis.tensors), by)) {
    const std::vector<ErrorStats> sums = totals(analysis, group);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      records.emplace_back(with_labels(
          total_record(analysis.schemes[i], std::ssize(group.members), sums[i]), group.labels, by));
    }
  }
  return records;
}

}  // namespace

std::vector<ErrorStats> totals(const Analysis& analysis) {
  std::vector<ErrorStats> sums(analysis.schemes.size());
  for (const TensorResult& tensor : analysis.tensors) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += tensor.stats[i];
  }
  return sums;
}

std::vector<ErrorStats> totals(const Analysis& analysis, const LabelGroup& group) {
  std::vector<ErrorStats> sums(analysis.schemes.size());
  for (const std::size_t member : group.members) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += analysis.tensors[member].stats[i];
  }
  return sums;
}

Records analysis_records(const Analysis& analysis) {
  io::JsonArray skipped;
  for (const Skipped& each : analysis.skipped) {
    skipped.emplace_back(
        io::JsonObject{{"source", each.source}, {"tensor", each.name}, {"reason", each.reason}});
  }
  const std::size_t schemes = analysis.schemes.size();
  return {.count = analysis.tensors.size() * schemes,
          .at =
              [&analysis, schemes](std::size_t i) {
                const TensorResult& tensor = analysis.tensors[i / schemes];
                return with_labels(
                    result_record(tensor, analysis.schemes[i % schemes], i % schemes),
                    tensor.labels, analysis.labelling.columns);
              },
          .extras = {{"totals", total_records(analysis)},
                     {"groups", group_records(analysis)},
                     {"skipped", std::move(skipped)},
                     {"errors", io::JsonArray(analysis.errors.begin(), analysis.errors.end())}}};
}

}  // namespace fp4lab::report
