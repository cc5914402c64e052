// Each accumulation model beside OpenBLAS's sgemm, on Gaussian and on heavy-tailed operands.

#include "fp4lab/gemm.hpp"

#include <cblas.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "fp4lab/quantize.hpp"
#include "harness/suite.hpp"

namespace fp4lab::bench {
namespace {

constexpr int kSize = 2048;
constexpr std::int64_t kEntries = std::int64_t{kSize} * kSize;

using Operands = std::array<std::vector<float>, 2>;

template <class Distribution>
Operands draw(Distribution distribution) {
  std::mt19937_64 random;
  Operands operands;
  for (std::vector<float>& values : operands) {
    values.resize(kEntries);
    std::ranges::generate(values, [&] { return distribution(random); });
  }
  return operands;
}

const Operands& operands_of(const std::string& data) {
  static const std::map<std::string, Operands> all = {
      {"gaussian", draw(std::normal_distribution<float>())},
      {"student3", draw(std::student_t_distribution<float>(3))}};
  return all.at(data);
}

/// Neither operand has over kEntries values.
struct Sizes {
  int m = kSize;
  int n = kSize;
  int k = kSize;
};

// OpenBLAS writes into memory that it is given, while our time includes allocating the result.
Work sgemm_work(int threads, Sizes size = {}) {
  openblas_set_num_threads(threads);
  return [&x = operands_of("gaussian"), d = Buffer<float>(kEntries, 0), size]() mutable {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, size.m, size.n, size.k, 1, x[0].data(),
                size.k, x[1].data(), size.k, 0, d.data(), size.n);
  };
}

struct Subject {
  Accumulation model;
  std::string scheme;
  std::optional<double> target{};
};

Work gemm_work(const Subject& subject, const std::string& data, int threads, Sizes size = {}) {
  const auto operand = [&](int side, std::int64_t rows) {
    const auto values = std::span(operands_of(data)[side]).first(rows * size.k);
    return quantize(TensorView(values, {rows, size.k}), Scheme(subject.scheme));
  };
  return [a = operand(0, size.m), b = operand(1, size.n), model = subject.model, threads] {
    (void)gemm(a, b, {.accumulation = model}, {}, {.threads = threads});
  };
}

void add_case(Suite& suite, const Subject& subject, const std::string& data, int threads) {
  const std::string name =
      fmt::format("{}/{}/{}/x{}", accumulation_name(subject.model), subject.scheme, data, threads);
  suite.cases.push_back({name, [=] { return gemm_work(subject, data, threads); }});
  suite.tables.back().rows.push_back({name, fmt::format("sgemm/x{}", threads), subject.target});
}

void add_skinny_cases(Suite& suite) {
  suite.tables.push_back({"Skinny products, as M x N x K"});
  for (const Sizes size : {Sizes{.m = 1}, Sizes{.m = 16}, Sizes{.n = 16}, Sizes{.k = 64},
                           Sizes{.m = 1024, .n = 128, .k = 128}}) {
    const std::string shape = fmt::format("{}x{}x{}", size.m, size.n, size.k);
    const double work = 1e-9 * size.m * size.n * size.k;
    const Subject subject = {Accumulation::blackwell, "nvfp4"};
    suite.cases.push_back({"sgemm/" + shape, [=] { return sgemm_work(1, size); }, work});
    suite.cases.push_back(
        {"nvfp4/" + shape, [=] { return gemm_work(subject, "gaussian", 1, size); }, work});
    suite.tables.back().rows.push_back({"nvfp4/" + shape, "sgemm/" + shape});
  }
}

}  // namespace

Suite make_suite() {
  using enum Accumulation;
  const std::vector<Subject> main_subjects = {{blackwell, "nvfp4"}, {blackwell, "mxfp4"},
                                              {fp32, "nvfp4", 0.5}, {blackwell, "fp8"},
                                              {blackwell, "mxfp8"}, {blackwell, "bf16"}};
  const std::vector<Subject> other_subjects = {
      {blackwell_mma_sync, "fp8"}, {hopper, "fp8"}, {hopper, "fp8:block=128"}, {exact, "nvfp4"}};

  Suite suite{.title = fmt::format("Products of {0}x{0}x{0}, beside OpenBLAS's {1} kernel", kSize,
                                   openblas_get_corename()),
              .unit = "billion multiply-adds a second",
              .work_per_case = static_cast<double>(kEntries * kSize) / 1e9};
  for (const int threads : {1, 2}) {
    suite.cases.push_back({fmt::format("sgemm/x{}", threads), [=] { return sgemm_work(threads); }});
    suite.tables.push_back({threads == 1 ? "One thread" : "Two threads"});
    for (const Subject& subject : main_subjects) {
      for (const char* data : {"gaussian", "student3"}) add_case(suite, subject, data, threads);
    }
  }
  suite.tables.push_back({"The other models"});
  for (const Subject& subject : other_subjects) add_case(suite, subject, "gaussian", 1);
  add_skinny_cases(suite);
  return suite;
}

}  // namespace fp4lab::bench
