
#include <cmath>

#include "cli/program.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using Names = std::vector<std::string>;

// Under mxfp4 the 7 becomes 6 and the 2.5 becomes 2; every other value is kept.
struct Operands : Folder {
  const RawEntry a = {"a", "F32", "2,2", floats({7, 1, 2.5F, -4})};
  const RawEntry b = {"b", "F32", "2,2", floats({1, 2, 3, -1})};
  const RawEntry experts = {"b", "F32", "3,1,2", floats({1, 2, 4, 4, 3, -1})};

  /// The entry `name` of what the script writes to the file d.
  [[nodiscard]] std::string result(const std::string& script, const std::string& name = "d") const {
    const Outcome outcome = run(*this, script + " -o d");
    INFO(script << "\n" << outcome.err);
    REQUIRE(outcome.status == 0);
    return entry_bytes(*this / "d", name);
  }
};

TEST_CASE_METHOD(Operands, "gemm gives the product and the error worked out by hand") {
  write("f", safetensors({a,
                          b,
                          {"c", "F32", "2,2", floats({100, 0, 0, 0})},
                          {"bias", "F32", "2", floats({0, 0.5F})}}));
  CHECK(result("fp4lab gemm f -s mxfp4") == floats({108, 17.5F, -6, 10.5F}));
  CHECK(result("fp4lab gemm f -s mxfp4 --output-type bf16") == "\xd8\x42\x8c\x41\xc0\xc0\x28\x41");

  const io::Json record = results(*this, "fp4lab gemm f -s mxfp4").at(0);
  CHECK(number(record, "mse") == (1 + 9 + 0.25 + 2.25) / 4);  // against 109, 20.5, -5.5 and 12
  CHECK(number(record, "bias") == -1.5);
  const double signal = 9 * 9 + 20 * 20 + 5.5 * 5.5 + 11.5 * 11.5;  // without c and the bias
  CHECK_THAT(number(record, "sqnr_db"), WithinRel(10 * std::log10(signal / 12.5), 1e-12));
  CHECK_THAT(run(*this, "fp4lab gemm f -s mxfp4").out, contains("plus c, plus bias"));
  CHECK(number(results(*this, "fp4lab gemm f -s nvfp4:rht=16").at(0), "k") == 2);
  CHECK(io::text_member(record, "accumulate") == "blackwell");
}

TEST_CASE_METHOD(Operands, "gemm takes quantized operands, and says when it falls back") {
  write("f", safetensors({a, b}));
  const std::string product = floats({8, 17, -6, 10});
  CHECK(result("fp4lab quantize f -s mxfp4 -o q && fp4lab gemm q") == product);
  CHECK_THAT(run(*this, "fp4lab gemm q").out, contains("No error is given"));
  CHECK(result("fp4lab quantize f -s mxfp4 --tensors a -o h && fp4lab gemm h --b-scheme bf16") ==
        product);

  const Outcome fallback = run(*this, "fp4lab gemm f -s mxfp4 --b-scheme bf16");
  CHECK_THAT(fallback.err, contains("'fp32' was used"));
  CHECK_THAT(fallback.out, contains("accumulated as fp32"));
}

TEST_CASE_METHOD(Operands, "gemm's flags choose how the sum is added") {
  // In FP32, 2^24 swallows each 1 that is added to it alone.
  write("f", safetensors({{"a", "F32", "1,4", floats({0x1p24F, 0, 1, 1})},
                          {"b", "F32", "1,4", floats({1, 1, 1, 1})}}));
  const std::string command = "fp4lab gemm f -s bf16 --accumulate ";
  CHECK(result(command + "fp32") == floats({0x1p24F}));
  for (const char* rest : {"exact", "fp32 --split-k 2", "fp32 --promote-every 2"}) {
    CHECK(result(command + rest) == floats({0x1p24F + 2}));
  }
}

TEST_CASE_METHOD(Operands, "gemm multiplies each group by its own expert") {
  write("f", safetensors({a, experts, {"bias", "F32", "3,1", floats({10, 20, 30})}}));
  const std::string groups = " --groups 0,1,1,2";
  for (const std::string& script :
       {"fp4lab gemm f -s mxfp4" + groups, std::string("fp4lab gemm f -s mxfp4 --groups 0,1,1"),
        std::string("fp4lab gemm f -s mxfp4 --groups 1,1,2"),
        std::string("fp4lab quantize f -s mxfp4 --tensors a --groups starts:0,1,1 -o q && fp4lab "
                    "gemm q -s mxfp4"),
        "fp4lab quantize f -s mxfp4 --tensors '?' -o q && fp4lab gemm q" + groups,
        "fp4lab quantize f -s mxfp4 --tensors a -o q" + groups + " && fp4lab gemm q -s mxfp4"}) {
    CHECK(result(script, "d[0]") == floats({18}));
    CHECK(entry_bytes(*this / "d", "d[1]").empty());
    CHECK(entry_bytes(*this / "d", "d[2]") == floats({40}));
  }
  write("f", safetensors({a, b}));  // Wgrad: each group sums over its own rows
  CHECK(result("fp4lab gemm f -s bf16:axis=col --groups 0,1,2", "d[1]") ==
        floats({7.5F, -2.5F, -12, 4}));
}

TEST_CASE_METHOD(Operands, "gemm passes over nothing in silence") {
  const RawEntry one = {"", "F32", "1", floats({2})};
  const auto named = [&](const char* name) {
    return RawEntry{name, one.type, one.shape, one.data};
  };
  write("f", safetensors({a, b, named("alpha"), named("beta")}));
  CHECK(result("fp4lab gemm f -s mxfp4") == floats({16, 34, -12, 20}));
  CHECK_THAT(run(*this, "fp4lab gemm f -s mxfp4").err, contains("'beta' has no part"));

  write("f", safetensors({a, b, {"c", "F32", "2,2", floats({1, 2, 3, 4})}}));
  CHECK_THAT(refusal(*this, "fp4lab quantize f -s mxfp4 -o q && fp4lab gemm q"),
             contains("'c' is quantized"));
  write("f", safetensors({named("a[0]"), named("a[2]"), named("b[0]")}));
  CHECK_THAT(refusal(*this, "fp4lab gemm f -s fp8"), contains("'a[1]' is missing"));
  write("f", safetensors({a, experts, named("bias[0]")}));
  CHECK_THAT(refusal(*this, "fp4lab gemm f -s fp8 --groups 0,1,1,2"), contains("bias has 1"));
  write("f", safetensors({a, experts}));
  CHECK_THAT(run(*this, "fp4lab gemm f -s fp8 --groups 0,1,1,1").err, contains("1 of the 2 rows"));
}

TEST_CASE_METHOD(Operands, "gemm refuses what does not fit, and writes nothing") {
  write("f", safetensors({a, b}));
  write("wide", safetensors({a, {"b", "F32", "1,3", floats({1, 2, 3})}}));
  write("moe", safetensors({a, experts}));
  write("half", safetensors({a}));
  const auto error = [&](const std::string& words) {
    return refusal(*this, "fp4lab gemm -o d " + words);
  };
  CHECK_THAT(error("wide -s nvfp4"), contains("a ([2, 2]") && contains("b ([1, 3]"));
  CHECK_THAT(error("f -s nvfp4 --a-scheme nvfp4:rht=16"),
             contains("'nvfp4:rht=16') by b") && contains("Hadamard"));
  CHECK_THAT(error("f -s nvfp4 --accumulate hopper"), contains("'fp32'"));
  CHECK_THAT(error("f -s nvfp4 --accumulate ampere"), contains("--accumulate"));
  CHECK_THAT(error("f -s nvfp4 --output-type f16"), contains("f32, bf16"));
  CHECK_THAT(error("f -s fp8 --valid-rows 1"), contains("needs --groups"));
  CHECK_THAT(error("f"), contains("--a-scheme"));
  CHECK_THAT(error("half -s fp8"), contains("neither 'b' nor 'b.codes'"));
  CHECK_THAT(error("moe -s fp8"), contains("--groups"));
  CHECK_THAT(error("moe -s fp8 --groups 0,2"), contains("a has 1 and b has 3"));
  CHECK_THAT(error("moe -s fp8 --groups 0,1,2"), contains("starts:0,1,2 or ends:0,1,2"));
  CHECK_THAT(refusal(*this, "fp4lab gemm f -s fp8 -o f"), contains("overwrite"));
  CHECK(names() == Names{"f", "half", "moe", "wide"});
}

}  // namespace
}  // namespace fp4lab::test
