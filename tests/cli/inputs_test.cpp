// Every command reads every kind of input.
#include <fmt/format.h>

#include "cli/program.hpp"
#include "io/reading.hpp"

namespace fp4lab::test {
namespace {

/// Varied values that BF16 holds; row r is about 2^r times row 0, so that the axis matters.
Floats matrix(int rows, int cols, bool transposed = false) {
  Floats values(rows * cols);
  for (int i = 0; i < rows * cols; ++i) {
    values[transposed ? i % cols * rows + i / cols : i] =
        static_cast<float>((i * 37 % 101 - 50) * (1 << (i / cols % 8)));
  }
  return values;
}

std::string bf16_bits(const Floats& values) {
  std::string bits;
  for (const float value : values) bits += floats({value}).substr(2);
  return bits;
}

double mse(const Folder& folder, const std::string& arguments) {
  return number(results(folder, "fp4lab analyze -s nvfp4 " + arguments).at(0), "mse");
}

TEST_CASE("--dtype and --shape say what a file does not") {
  const Folder folder;
  const Floats x = matrix(8, 32);
  folder.write("x.npy", npy("<f4", "8, 32", floats(x)));
  folder.write("bits/x.npy", npy("<u2", "8, 32", bf16_bits(x)));
  folder.write("raw/x.bin", bf16_bits(x));
  const double expected = mse(folder, "x.npy");
  REQUIRE(expected > 0);
  for (const std::string input : {"bits/x.npy --dtype bf16", "raw --dtype bf16 --shape 8x32"}) {
    INFO(input);
    CHECK(mse(folder, input) == expected);
    CHECK(texts(results(folder, "fp4lab inspect " + input), "dtype") == Names{"BF16"});
    CHECK(run(folder, "fp4lab explain " + input).status == 0);
    CHECK(
        run(folder, "fp4lab quantize -s nvfp4 -o q " + input + " && fp4lab check x.npy q").status ==
        0);
    CHECK(run(folder, "fp4lab check " + input + " q").status == 0);
  }
  CHECK_THAT(refusal(folder, "fp4lab analyze bits"), contains("U16") && contains("--dtype bf16"));
  CHECK_THAT(refusal(folder, "fp4lab analyze raw/x.bin"), contains("--dtype and --shape"));
  CHECK_THAT(refusal(folder, "fp4lab analyze x.npy --dtype bf16"), contains("--dtype has no use"));
  CHECK_THAT(refusal(folder, "fp4lab analyze x.npy --shape 32,8"), contains("--shape has no use"));

  const std::string untyped = saved_sample("npy/float8_e4m3fn.npy");
  CHECK_THAT(refusal(folder, "fp4lab analyze '" + untyped + "'"),
             contains("V1 is ambiguous") && contains("--dtype"));
  const double exact = mse(folder, "'" + saved_sample("safetensors/x.safetensors").string() + "'");
  CHECK(mse(folder, "'" + untyped + "' --dtype e4m3") == exact);
  CHECK(mse(folder, "'" + saved_sample("npy/float8_e5m2.npy").string() + "'") == exact);
}

TEST_CASE("--block-axis gives the results of the transposed weights") {
  const Folder folder;
  const std::string w = floats(matrix(16, 32));
  const std::string transposed = floats(matrix(16, 32, true));
  const RawEntry a = {"a", "F32", "4,32", floats(matrix(4, 32))};
  folder.write("torch", safetensors({{"b", "F32", "16,32", w}, a}));
  folder.write("jax", safetensors({{"b", "F32", "32,16", transposed}, a}));
  folder.write("stacked", safetensors({{"b", "F32", "2,32,16", transposed + transposed},
                                       {"bias", "F32", "1", floats({1})}}));
  const double expected = mse(folder, "torch");
  CHECK(mse(folder, "jax") != expected);
  CHECK(mse(folder, "jax --block-axis 0") == expected);
  CHECK(mse(folder, "stacked --block-axis -2 --groups stacked") == expected);
  CHECK_THAT(refusal(folder, "fp4lab analyze jax --block-axis 2"),
             contains("'b'") && contains("no axis 2"));

  REQUIRE(run(folder,
              "fp4lab quantize torch -s nvfp4 -o q1 && fp4lab quantize jax -s nvfp4 --tensors b "
              "--block-axis -2 -o q2 && fp4lab check jax q1 --tensors b --block-axis -2 && "
              "fp4lab gemm torch -s nvfp4 -o d1 && fp4lab gemm jax -s nvfp4 --block-axis -2 -o d2")
              .status == 0);
  CHECK(entry_bytes(folder / "q2", "b.codes") == entry_bytes(folder / "q1", "b.codes"));
  CHECK(entry_bytes(folder / "q2", "a") == a.data);
  CHECK(entry_bytes(folder / "d2", "d") == entry_bytes(folder / "d1", "d"));

  folder.write("a.bin", bf16_bits(matrix(4, 32)));
  folder.write("b.bin", transposed);
  CHECK(run(folder,
            "fp4lab check-gemm d1 --a a.bin --b b.bin --shape 4,16,32 --dtype bf16 --block-axis 0 "
            "-s nvfp4 --strict")
            .status == 0);
}

TEST_CASE("a dump's bytes are not taken for text or a header, and text may hold its codes") {
  const Folder folder;
  // In MXFP4 under a scale of 1, these values have the codes "8888...8\n" and so on.
  for (const std::string& codes : {std::string(14, '3') + "7\n", std::string("77777777{\"7\":777"),
                                   std::string("\x80\x02"
                                               "77777777777777")}) {
    constexpr std::array kMagnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    Floats x;
    std::string text;
    for (const unsigned char pair : codes) {
      for (const int code : {pair & 15, pair >> 4})
        x.push_back(kMagnitudes.at(code & 7) * (code < 8 ? 1.0F : -1.0F));
      text += fmt::format("{} ", pair);
    }
    folder.write("x.npy", npy("<f4", "1, 32", floats(x)));
    folder.write("scales", "\x7f");
    folder.write("codes", codes);
    folder.write("codes.txt", text);
    for (const std::string file : {"codes", "codes.txt"}) {
      INFO(file << ": " << text);
      CHECK(run(folder, "fp4lab check x.npy -s mxfp4 --strict --scales scales --codes " + file)
                .status == 0);
    }
  }
}

TEST_CASE("what cannot be read in a tree is reported, and the rest is analysed") {
  const Folder folder;
  const std::string good = file_bytes(saved_sample("zip/tuple.pt"));
  folder.write("run/step1/rank0/x.pt", good);
  folder.write("run/step1/rank1/x.pt", good.substr(0, 500));
  folder.write("run/step2/m-00001-of-00002.safetensors",
               safetensors({{"w", "F32", "1", floats({1})}}));
  folder.write("run/step3/y.csv", "1,2\n3,4\n");
  const Outcome outcome = run(folder, "fp4lab analyze run -s nvfp4 --csv -");
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err,
             contains("rank1/x.pt: the file is cut short") && contains("00002-of-00002"));
  CHECK_THAT(outcome.out,
             contains("step1/rank0/x.pt") && contains("step2/m-00001") && contains("step3/y.csv"));

  CHECK_THAT(refusal(folder, "fp4lab analyze run --csv run/step3/y.csv"),
             contains("overwrite this input"));
  CHECK_THAT(refusal(folder, "fp4lab analyze --csv run/step3/y.csv run/step1/rank0"),
             contains("did not write"));
  CHECK(folder.read("run/step3/y.csv") == "1,2\n3,4\n");
  // Our own reports are neither inputs nor protected.
  for (const std::string command :
       {"analyze run/step3", "inspect run/step3", "explain run/step3", "formats e2m1"}) {
    INFO(command);
    CHECK(run(folder, fmt::format("for i in 1 2; do fp4lab {} --csv run/step3/r.csv || exit; done",
                                  command))
              .status == 0);
  }
}

TEST_CASE("views are copied in row-major order") {
  const Folder folder;
  const std::string views = saved_sample("zip/views.pt");
  REQUIRE(run(folder, "fp4lab quantize '" + views + "' -s nvfp4 --tensors negated -o q").status ==
          0);
  for (const char* name : {"transposed", "stepped", "expanded"})
    CHECK(entry_bytes(folder / "q", name) == floats(sample_matrix()));
}

}  // namespace
}  // namespace fp4lab::test
