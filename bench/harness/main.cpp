// Usage: bench_SUITE [--benchmark_filter=REGEX] [--benchmark_repetitions=N] [PEER_TIMINGS_FILE]...

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "harness/report.hpp"
#include "harness/suite.hpp"
#include "harness/timings.hpp"

namespace fp4lab::bench {
namespace {

// Hands Google Benchmark our defaults and then the user's flags; returns what it did not take.
std::span<char*> consume_flags(int argc, char** argv) {
  static std::string repetitions = "--benchmark_repetitions=9";
  static std::string interleaving = "--benchmark_enable_random_interleaving=true";
  static std::vector<char*> arguments{argv[0], repetitions.data(), interleaving.data()};
  arguments.insert(arguments.end(), argv + 1, argv + argc);

  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  return std::span(arguments).subspan(1, count - 1);
}

void run(std::span<char*> peer_files) {
  Timings timings;
  for (const char* path : peer_files) timings.merge(read_timings(path));

  const Suite suite = make_suite();
  Timings own = time_cases(suite.cases);
  if (own.empty()) return;
  timings.merge(own);
  print_report(suite, timings);
}

}  // namespace
}  // namespace fp4lab::bench

int main(int argc, char** argv) {
  try {
    fp4lab::bench::run(fp4lab::bench::consume_flags(argc, argv));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", argv[0], error.what());
    return 2;
  }
}
