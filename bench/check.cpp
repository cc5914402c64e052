// Judging and diagnosing a dump, beside quantizing its input.
#include "fp4lab/check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "harness/inputs.hpp"
#include "harness/suite.hpp"

namespace fp4lab::bench {
namespace {

constexpr std::int64_t kCheckSide = 4096;
const Options kOneThread = {.threads = 1};

TensorView input() {
  return {gaussian_bf16().memory(), DType::bf16, {kCheckSide, kCheckSide}};
}

struct Kernel {
  std::string name;
  std::vector<std::string> schemes;
  Verdict verdict;
  std::string keys;  // that it adds to the scheme
  void (*spoil)(QuantizedTensor&) = nullptr;
};

void swizzle(QuantizedTensor& tensor) {
  set_scale_layout(tensor, ScaleLayout::swizzled_128x4);
  tensor.scale_layout = ScaleLayout::linear;
}

void swizzle_and_swap(QuantizedTensor& tensor) {
  swizzle(tensor);
  for (std::uint8_t& pair : tensor.codes) pair = static_cast<std::uint8_t>(pair << 4 | pair >> 4);
}

void change_one_code(QuantizedTensor& tensor) {
  tensor.codes[tensor.codes.size() / 3] ^= 0x4;
}

void blank_half(QuantizedTensor& tensor) {
  std::fill(tensor.codes.begin() + std::ssize(tensor.codes) / 2, tensor.codes.end(), 0);
}

void scramble(QuantizedTensor& tensor) {
  std::ranges::reverse(tensor.codes);
}

void invert_the_scale(QuantizedTensor& tensor) {
  tensor.amax.clear();
  for (float& scale : tensor.tensor_scale) scale = 1 / scale;
}

std::vector<Kernel> kernels() {
  const std::vector<std::string> all = {"nvfp4", "mxfp4", "fp8"};
  return {
      {"exact", all, Verdict::exact, ""},
      {"last_bits", {"nvfp4"}, Verdict::close, ":dialect=ocp"},
      {"other_dialect", {"nvfp4", "mxfp4"}, Verdict::convention, ":dialect=compressed-tensors"},
      {"layout_and_nibbles", {"nvfp4", "mxfp4"}, Verdict::fault, ":dialect=vllm", swizzle_and_swap},
      {"reciprocal", {"nvfp4"}, Verdict::fault, "", invert_the_scale},
      {"stale_maximum", {"nvfp4", "fp8"}, Verdict::fault, ":amax=3"},
      {"wrong_axis", all, Verdict::fault, ":axis=col"},
      {"half_unwritten", all, Verdict::fault, "", blank_half},
      {"one_code", all, Verdict::fault, "", change_one_code},
      {"unexplained", all, Verdict::fault, "", scramble}};
}

Work check_work(const Kernel& kernel, const std::string& scheme) {
  auto output = std::make_shared<QuantizedTensor>(quantize(input(), Scheme(scheme + kernel.keys)));
  if (kernel.spoil != nullptr) kernel.spoil(*output);
  return [=, settings = CheckSettings{Scheme(scheme)}] {
    const CheckResult result = check(input(), dump_of(*output), settings, kOneThread);
    if (result.verdict != kernel.verdict) throw Error(kernel.name + ": " + describe(result));
  };
}

}  // namespace

Suite make_suite() {
  Suite suite{.title = "Checking 4096x4096 values",
              .unit = "million values a second",
              .work_per_case = kCheckSide * kCheckSide / 1e6,
              .tables = {{"A matching dump, in under 3 times the time to quantize"},
                         {"Any other, in under 50 times"}}};
  for (const char* scheme : {"nvfp4", "mxfp4", "fp8"}) {
    const auto work = [=] { static_cast<void>(quantize(input(), scheme, kOneThread)); };
    suite.cases.push_back({fmt::format("quantize/{}", scheme), [=] { return work; }});
  }
  for (const Kernel& kernel : kernels()) {
    const bool matches = kernel.verdict == Verdict::exact;
    for (const std::string& scheme : kernel.schemes) {
      const std::string name = fmt::format("{}/{}", kernel.name, scheme);
      suite.cases.push_back({name, [=] { return check_work(kernel, scheme); }});
      suite.tables[matches ? 0 : 1].rows.push_back(
          {name, "quantize/" + scheme, matches ? 1.0 / 3 : 1.0 / 50});
    }
  }
  return suite;
}

}  // namespace fp4lab::bench
