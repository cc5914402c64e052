// `--device`, `gpu check` and `gpu bench`, with the simulator in the GPU's place.
#include <set>

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

struct Tensors : Folder {
  Tensors() {
    const auto entry = [](const char* name, int rows, int cols) {
      return RawEntry{name, "F32", std::to_string(rows) + "," + std::to_string(cols),
                      floats(uneven_values(std::int64_t{rows} * cols, rows))};
    };
    write("ab", safetensors({entry("a", 20, 70), entry("b", 9, 70)}));
    write("layer",
          safetensors({entry("l.x", 20, 32), entry("l.w", 16, 32), entry("l.dy", 20, 16)}));
    run(*this, "fp4lab quantize ab -s nvfp4:block=16x16 --scale-layout 128x4 -o q");
  }
};

TEST_CASE_METHOD(Tensors, "each command gives the same bytes on the simulator as on the CPU") {
  for (const std::string command :
       {"quantize ab -s nvfp4:round=stochastic,rht=16 --scale-layout 128x4 -o out",
        "dequantize q -o out", "gemm ab -s nvfp4 -o out", "analyze ab --detail --json out",
        "layer layer --recipe te_nvfp4 --seeds 1 --json out"}) {
    const Outcome outcome =
        run(*this, "rm -f out; fp4lab " + command + " && mv out cpu && fp4lab " + command +
                       " --device cuda-sim && cmp out cpu");
    INFO(command << "\n" << outcome.err);
    CHECK(outcome.status == 0);
  }
}

TEST_CASE_METHOD(Tensors, "what the kernels lack is refused, and never moves to the CPU") {
  run(*this, "fp4lab quantize ab -s nvfp4:block=8 -o q8");
  for (const std::string command :
       {"quantize ab -s nvfp4:block=8 -o out", "dequantize q8 -o out", "gemm ab -s nvfp4:block=8",
        "analyze ab -s nvfp4:block=8", "layer layer -s nvfp4:block=8"}) {
    CHECK_THAT(refusal(*this, "fp4lab " + command + " --device cuda-sim"),
               contains("lack 'nvfp4:block=8"));
  }
  CHECK_THAT(refusal(*this, "fp4lab gemm q --route mma-sync"), contains("needs the device"));
  CHECK_THAT(refusal(*this, "fp4lab analyze ab --device gpu"),
             contains("--device: unknown device"));
  CHECK_THAT(refusal(*this, "fp4lab gpu chek"), contains("did you mean 'check'"));
  CHECK_THAT(refusal(*this, "fp4lab gpu check --device cpu"), contains("cuda or cuda-sim"));
  CHECK_THAT(refusal(*this, "fp4lab gpu bench --size 200"), contains("multiple of 128"));
  CHECK(run(*this, "fp4lab gemm q --device cuda-sim --route tcgen05").status == 3);
}

TEST_CASE_METHOD(Tensors, "without a GPU, the device cuda gives status 3 and the reason") {
  const std::vector<std::string> before = names();
  for (const std::string command :
       {"quantize ab -s nvfp4 -o out --device cuda", "gpu check --json out"}) {
    const Outcome outcome = run(*this, "CUDA_VISIBLE_DEVICES=-1 fp4lab " + command);
    CHECK(outcome.status == 3);
    CHECK_THAT(outcome.err, contains("no GPU can be used: "));
  }
  CHECK(names() == before);
}

TEST_CASE_METHOD(Folder, "the script for a GPU machine checks and times every kernel") {
  const Outcome outcome =
      run(*this, "'" FP4LAB_SCRIPTS "/gpu-report' --device cuda-sim \"$(command -v fp4lab)\" out");
  INFO(outcome.out << outcome.err);
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.out, contains("No GPU is involved") && contains("Skipped gemm tcgen05"));

  const io::Json check = io::parse_object(read("out/check.json"));
  CHECK(*at(check, "passed").as<bool>());
  CHECK(*at(at(check, "gpu"), "simulated").as<bool>());
  std::set<std::string> exact;
  for (const io::Json& row : *at(check, "results").as<io::JsonArray>()) {
    if (at(row, "skipped").as<std::string>() != nullptr) continue;
    CHECK(number(row, "compared") > 0);
    if (io::text_member(row, "kernel") == "gemm cublaslt") continue;
    CHECK(number(row, "differing") == 0);
    exact.insert(io::text_member(row, "kernel"));
  }
  CHECK(exact == std::set<std::string>{"cvt.rn", "cvt.rs", "cvt.rz", "cvt.f16x2", "quantize",
                                       "quantize-both", "dequantize", "gemm portable",
                                       "gemm mma-sync"});

  const io::Json bench = io::parse_object(read("out/bench.json"));
  const io::JsonArray& rows = *at(bench, "results").as<io::JsonArray>();
  CHECK(number(rows.at(0), "share_of_copy") == 1);
  // 256 by 128 values of two bytes, to one byte and a scale for every 32.
  CHECK(io::text_member(rows.at(1), "subject") == "mxfp8");
  CHECK_THAT(number(rows.at(1), "bytes_per_second") * number(rows.at(1), "seconds"),
             WithinRel(256 * 128 * (3 + 1.0 / 32), 1e-9));
}

}  // namespace
}  // namespace fp4lab::test
