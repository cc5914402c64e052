// Whole jobs, from files to reports. The command and Python call these same functions.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fp4lab/options.hpp"
#include "fp4lab/requests.hpp"
#include "fp4lab/results.hpp"

namespace fp4lab {

namespace runner {
class Scheduler;
}

/// How a job is run, and where its reports go. None of it changes a result.
struct RunOptions {
  int threads = 0;
  Device device{};  ///< For the jobs that quantize or multiply; the checks run on the CPU.

  /// The file for each form of the report. A bad path stops the job before its work.
  std::map<ReportForm, std::string> reports{};
  /// Replace even a file that fp4lab did not write. An input is never replaced.
  bool force = false;
  /// Whether to measure what only pictures show, though `reports` asks for no HTML: for a later
  /// `render` as HTML.
  bool pictures = false;

  /// Keeps each result of `analyze`, `layer`, `plan` or `study` as soon as it is known.
  std::string journal{};
  bool resume = false;

  /// What was passed over or assumed, and why an input cannot be used while the others go on.
  std::function<void(const std::string&)> on_note{};
  std::function<void(const std::string&)> on_error{};
  /// What is being worked on, and the share done. An exception from it stops the job.
  std::function<void(std::string_view, double)> on_progress{};
  /// Messages name a setting as `block_axis=0`. A front end may rewrite that in its own terms.
  std::function<std::string(std::string_view)> spell = [](auto text) { return std::string(text); };

  /// The Python that runs models. By default, one beside the program or on the path.
  std::string python{};

  runner::Scheduler* scheduler = nullptr;  ///< For fp4lab-mpi, and no part of the interface.
};

/// Each throws an Error if the job cannot start or its output cannot be written.
Results run(const AnalyzeRequest& request, const RunOptions& options = {});
Results run(const QuantizeRequest& request, const RunOptions& options = {});
Results run(const DequantizeRequest& request, const RunOptions& options = {});
Results run(const InspectRequest& request, const RunOptions& options = {});
Results run(const FormatsRequest& request, const RunOptions& options = {});
Results run(const ExplainRequest& request, const RunOptions& options = {});
Results run(const GemmRequest& request, const RunOptions& options = {});
Results run(const LayerRequest& request, const RunOptions& options = {});
Results run(const PlanRequest& request, const RunOptions& options = {});
Results run(const StudyRequest& request, const RunOptions& options = {});
Results run(const CheckRequest& request, const RunOptions& options = {});
Results run(const CheckGemmRequest& request, const RunOptions& options = {});
Results run(const VectorsRequest& request, const RunOptions& options = {});
Results run(const AuditRequest& request, const RunOptions& options = {});
Results run(const EvaluateRequest& request, const RunOptions& options = {});
Results run(const RecordRequest& request, const RunOptions& options = {});
Results run(const GpuRequest& request, const RunOptions& options = {});

}  // namespace fp4lab
