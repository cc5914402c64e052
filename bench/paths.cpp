// The paths that recipes and studies take, each beside a peer, on two threads, and at ten times the
// size.

#include <cblas.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/gemm/reference_product.hpp"
#include "fp4lab/analyze.hpp"
#include "fp4lab/files.hpp"
#include "fp4lab/gemm.hpp"
#include "fp4lab/layer.hpp"
#include "fp4lab/workflows.hpp"
#include "harness/ggml.hpp"
#include "harness/inputs.hpp"
#include "harness/quantize_work.hpp"
#include "harness/suite.hpp"

namespace fp4lab::bench {
namespace {

struct Size {
  std::int64_t rows;
  std::int64_t cols;

  [[nodiscard]] std::int64_t values() const { return rows * cols; }
};

/// Gaussian values that a piece of work owns. Beyond kValues they repeat.
struct Matrix {
  std::shared_ptr<Buffer<std::byte>> bytes;
  TensorView view;
};

/// Matrices of a product take different `which`, so that they are independent.
Matrix gaussian(const TensorView& pool, Size size, int which = 0) {
  const std::span<const std::byte> from = pool.memory();
  const auto bytes = std::make_shared<Buffer<std::byte>>(size.values() * (from.size() / kValues));
  std::size_t start = which * from.size() / 4;
  for (std::size_t done = 0; done < bytes->size(); start = 0) {
    const std::size_t count = std::min(from.size() - start, bytes->size() - done);
    std::memcpy(bytes->data() + done, from.data() + start, count);
    done += count;
  }
  // As in the pool, the only maximum lies in the middle.
  constexpr std::uint16_t kSix = 0x40C0;
  const std::size_t value_bytes = from.size() / kValues;
  std::memcpy(&(*bytes)[(size.values() / 2 + 1) * value_bytes - 2], &kSix, sizeof kSix);
  return {bytes, TensorView(*bytes, pool.dtype(), {size.rows, size.cols})};
}

template <class T>
Buffer<T> gaussian_values(Size size, int which) {
  const Matrix matrix = gaussian(gaussian_f32(), size, which);
  const auto* values = reinterpret_cast<const float*>(matrix.bytes->data());
  return {values, values + size.values()};
}

using Prepare = std::function<Work(Size, int threads)>;

// A product multiplies a matrix of the size by a square one. OpenBLAS writes into memory that it is
// given, while our times include allocating the result.

template <class T, auto kGemm>
Work blas_work(Size size, int threads) {
  openblas_set_num_threads(threads);
  return [a = gaussian_values<T>(size, 0), b = gaussian_values<T>({size.cols, size.cols}, 1),
          d = Buffer<T>(size.values(), 0), m = static_cast<int>(size.rows),
          n = static_cast<int>(size.cols)]() mutable {
    kGemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, n, 1, a.data(), n, b.data(), n, 0,
          d.data(), n);
  };
}

Prepare emulated(const char* scheme) {
  return [scheme](Size size, int threads) -> Work {
    return [a = quantize(gaussian(gaussian_f32(), size).view, scheme),
            b = quantize(gaussian(gaussian_f32(), {size.cols, size.cols}, 1).view, scheme),
            threads] { (void)gemm(a, b, {Accumulation::blackwell}, {}, {.threads = threads}); };
  };
}

Work reference_work(Size size, int threads) {
  return
      [a = gaussian(gaussian_f32(), size), b = gaussian(gaussian_f32(), {size.cols, size.cols}, 1),
       threads] { (void)detail::reference_product(a.view, b.view, {.threads = threads}); };
}

Prepare layer(bool sources) {
  return [sources](Size size, int threads) -> Work {
    return [x = gaussian(gaussian_bf16(), size),
            w = gaussian(gaussian_bf16(), {size.cols, size.cols}, 1),
            dy = gaussian(gaussian_bf16(), size, 2), sources, threads] {
      const Recipe recipe("te_nvfp4");
      (void)analyze_layer({x.view, w.view, dy.view}, {&recipe, 1}, {.sources = sources},
                          {.threads = threads});
    };
  };
}

Prepare quantizing(const TensorView& (*pool)(), const char* scheme) {
  return [pool, scheme](Size size, int threads) -> Work {
    const auto x = std::make_shared<Matrix>(gaussian(pool(), size));
    return [x, work = quantize_into_work(x->view, scheme, threads)] { work(); };
  };
}

Work memcpy_work(Size size, int /*threads*/) {
  return [x = gaussian(gaussian_bf16(), size), copy = gaussian(gaussian_bf16(), size)] {
    std::memcpy(copy.bytes->data(), x.bytes->data(), x.bytes->size());
  };
}

Prepare ggml(GgmlQuantizer quantizer) {
  return [quantizer](Size size, int /*threads*/) -> Work {
    return [quantizer, x = gaussian_values<float>(size, 0),
            blocks = Buffer<std::uint8_t>(size.values(), 0)]() mutable {
      quantizer(x.data(), blocks.data(), std::ssize(x));
    };
  };
}

Prepare analysis(bool in_detail) {
  return [in_detail](Size size, int threads) -> Work {
    return [x = gaussian(gaussian_bf16(), size), in_detail, threads] {
      const Scheme scheme("nvfp4");
      in_detail ? (void)analyze_detail(x.view, scheme, {.threads = threads})
                : (void)analyze(x.view, scheme, {.threads = threads});
    };
  };
}

/// Not in the system's temporary folder, which may itself be in memory.
struct Scratch {
  std::string folder = ".cache/bench-paths";

  Scratch() { std::filesystem::create_directories(folder); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder); }

  [[nodiscard]] std::string output() const { return folder + "/values.safetensors"; }

  /// Writes the output once and removes it. On a virtual machine, pages that nothing has used
  /// lately can cost several times as much, which would decide a comparison.
  [[nodiscard]] Work warmed(Work work) const {
    work();
    std::filesystem::remove(output());
    return work;
  }
};

Work dequantize_work(Size size, int threads) {
  const auto scratch = std::make_shared<Scratch>();
  const DequantizeRequest request = {scratch->folder + "/codes.safetensors", scratch->output()};
  save_quantized(request.path, {{"x", quantize(gaussian(gaussian_bf16(), size).view, "nvfp4")}});
  return scratch->warmed([scratch, request, threads] { (void)run(request, {.threads = threads}); });
}

// Neither it nor fp4lab waits for the disk.
Work dd_work(Size size, int /*threads*/) {
  const auto scratch = std::make_shared<Scratch>();
  return scratch->warmed([scratch, size] {
    const std::string command = fmt::format("dd if=/dev/zero of={} bs=1M count={} status=none",
                                            scratch->output(), 4 * size.values() >> 20);
    // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c,concurrency-mt-unsafe)
    if (std::system(command.c_str()) != 0) throw std::runtime_error("dd failed");
  });
}

struct Shapes {
  Size usual;
  Size small;  // which is also taken with ten times its rows
  bool is_product;
};

constexpr Shapes kProduct = {{2048, 2048}, {2048, 1024}, true};
constexpr Shapes kTensor = {{kSide, kSide}, {kSide / 2, kSide}, false};

struct Path {
  std::string name;
  Shapes shapes;
  Prepare prepare;
  std::string peer{};  // none for what only serves as one
  std::optional<double> goal{};
  bool is_compute_bound = true;
};

std::vector<Path> paths() {
  std::vector<Path> all = {
      {"sgemm", kProduct, blas_work<float, cblas_sgemm>},
      {"dgemm", kProduct, blas_work<double, cblas_dgemm>},
      {"memcpy", kTensor, memcpy_work},
      {"analyze", kTensor, analysis(false)},
      {"dd", kTensor, dd_work},
      {"layer", kProduct, layer(true), "sgemm", 1.0 / 25},
      {"layer-no-sources", kProduct, layer(false), "sgemm", 1.0 / 10},
      {"gemm-mxfp8", kProduct, emulated("mxfp8"), "sgemm", 0.5},
      {"gemm-fp8", kProduct, emulated("fp8"), "sgemm", 0.5},
      {"gemm-bf16", kProduct, emulated("bf16"), "sgemm", 0.4},
      {"gemm-nvfp4", kProduct, emulated("nvfp4"), "sgemm", 1.5},
      {"gemm-mxfp4", kProduct, emulated("mxfp4"), "sgemm", 1.5},
      {"reference", kProduct, reference_work, "dgemm", 0.9},
      {"nvfp4", kTensor, quantizing(gaussian_bf16, "nvfp4"), "memcpy", 0.85, false},
      {"nvfp4-from-f32", kTensor, quantizing(gaussian_f32, "nvfp4"), "ggml", 30, false},
      {"stochastic", kTensor, quantizing(gaussian_bf16, "nvfp4:round=stochastic"), "nvfp4", 0.6},
      {"columns-rht-stochastic", kTensor,
       quantizing(gaussian_bf16, "nvfp4:round=stochastic,rht=16,axis=col"), "nvfp4", 0.4},
      {"best", kTensor, quantizing(gaussian_bf16, "nvfp4:rule=best"), "nvfp4", 0.1},
      {"analyze-detail", kTensor, analysis(true), "analyze", 0.4},
      {"dequantize-to-file", kTensor, dequantize_work, "dd", 0.8, false}};
  if (const GgmlQuantizer quantizer = find_ggml_quantizer("nvfp4")) {
    all.push_back({"ggml", kTensor, ggml(quantizer)});
  }
  return all;
}

}  // namespace

Suite make_suite() {
  Suite suite{.title = fmt::format("Every path, beside OpenBLAS's {} kernel and others",
                                   openblas_get_corename()),
              .unit = "billion multiply-adds of one product a second, or million values",
              .work_per_case = 0};
  Table goals{"One thread"};
  Table threads{"Two threads against one"};
  Table growth{.title = "Ten times the rows", .shows_memory = true};
  for (const Path& path : paths()) {
    const auto add = [&](const std::string& kind, Size size, int count) {
      const auto values = static_cast<double>(size.values());
      const double work =
          path.shapes.is_product ? values * static_cast<double>(size.cols) / 1e9 : values / 1e6;
      suite.cases.push_back({kind + "/" + path.name,
                             [prepare = path.prepare, size, count] { return prepare(size, count); },
                             work, kind == "small" || kind == "large"});
      return suite.cases.back().name;
    };
    const std::string one = add("x1", path.shapes.usual, 1);
    if (path.peer.empty()) continue;
    goals.rows.push_back({one, "x1/" + path.peer, path.goal});
    threads.rows.push_back({add("x2", path.shapes.usual, 2), one,
                            path.is_compute_bound ? std::optional(1.8) : std::nullopt});
    const Size small = path.shapes.small;
    growth.rows.push_back(
        {add("large", {10 * small.rows, small.cols}, 1), add("small", small, 1), 0.9});
  }
  suite.tables = {goals, threads, growth};
  return suite;
}

}  // namespace fp4lab::bench
