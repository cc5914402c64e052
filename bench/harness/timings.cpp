#include "harness/timings.hpp"

#include <benchmark/benchmark.h>
#include <malloc.h>

#include <fstream>
#include <stdexcept>

namespace fp4lab::bench {
namespace {

class Collector : public benchmark::BenchmarkReporter {
 public:
  explicit Collector(Timings& timings) : timings_(timings) {}

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      timings_[run.run_name.function_name].push_back(run.real_accumulated_time);
      if (const auto added = run.counters.find("MB"); added != run.counters.end()) {
        timings_[memory_of(run.run_name.function_name)].push_back(added->second);
      }
    }
  }

 private:
  Timings& timings_;
};

double peak_resident_mb() {
  std::ifstream status("/proc/self/status");
  double kib = 0;
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  status >> kib;
  return kib * 1024 / 1e6;
}

/// Returns what is resident now, from which the peak starts again.
double reset_peak() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
  return peak_resident_mb();
}

void time_case(benchmark::State& state, const Case& timed) {
  const Work work = timed.prepare();
  const double before = timed.weighs_memory ? reset_peak() : 0;
  while (state.KeepRunning()) {
    work();
    benchmark::ClobberMemory();
  }
  if (timed.weighs_memory) state.counters["MB"] = peak_resident_mb() - before;
}

}  // namespace

Timings time_cases(const std::vector<Case>& cases) {
  // A case takes tens of milliseconds or more, so one call is a good sample, and short samples let
  // the cases interleave finely enough to share the machine's noise.
  for (const Case& timed : cases) {
    benchmark::RegisterBenchmark(timed.name.c_str(), time_case, timed)->Iterations(1);
  }
  Timings timings;
  Collector collector(timings);
  benchmark::RunSpecifiedBenchmarks(&collector);
  return timings;
}

Timings read_timings(const std::string& path) {
  std::ifstream file(path);
  Timings timings;
  std::string name;
  double seconds = 0;
  while (file >> name >> seconds) timings[name].push_back(seconds);
  if (!file.eof()) throw std::runtime_error("cannot read timings from " + path);
  return timings;
}

}  // namespace fp4lab::bench
