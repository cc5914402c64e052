#include <cmath>
#include <csignal>
#include <numeric>

#include "cli/program.hpp"
#include "fp4lab/files.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

struct Model : Folder {
  Model() {
    write("m", safetensors({{"w", "F32", "2,3", floats({7, 1, -2.5F, 12, 1, 0})},
                            {"b", "F32", "1", floats({0.3F})},
                            {"ids", "I16", "1", "ab"}},
                           R"("format":"pt")"));
  }

  void succeed(const std::string& command) const {
    const Outcome outcome = run(*this, command);
    INFO(command << "\n" << outcome.err);
    REQUIRE(outcome.status == 0);
  }

  [[nodiscard]] std::string bytes(const std::string& file, const std::string& name) const {
    return entry_bytes(*this / file, name);
  }

  [[nodiscard]] Names entries(const std::string& file) const {
    return texts(results(*this, "fp4lab inspect " + file), "tensor");
  }
};

TEST_CASE_METHOD(Model,
                 "quantize and dequantize give the bytes worked out by hand, and lose nothing") {
  succeed("fp4lab quantize m -s mxfp4 --tensors w -o q && fp4lab dequantize q -o d");
  CHECK(entries("q") == Names{"w.codes", "w.scales", "b", "ids"});
  CHECK(bytes("q", "w.codes") == "\x27\x0c\x17\x00"s);
  CHECK(bytes("q", "w.scales") == "\x7f\x80");
  CHECK(bytes("d", "w") == floats({6, 1, -2, 12, 1, 0}));
  CHECK(bytes("d", "b") == floats({0.3F}));
  CHECK(bytes("d", "ids") == "ab");
  CHECK(Checkpoint(*this / "d").metadata() ==
        std::map<std::string, std::string>{{"format", "pt"},
                                           {"fp4lab.written_by", "quantize, dequantize"}});
  CHECK_THAT(run(*this, "fp4lab inspect q").out, contains("Quantized under mxfp4"));

  succeed("fp4lab quantize m -s mxfp4 --tensors w --drop-others -o q");
  CHECK(entries("q") == Names{"w.codes", "w.scales"});
}

TEST_CASE_METHOD(Model, "each scheme stores the parts that its decoder needs") {
  const auto parts = [&](const std::string& scheme) {
    succeed("fp4lab quantize m --tensors w --drop-others -o q -s " + scheme +
            " && fp4lab dequantize q -o d");
    CHECK(Checkpoint(*this / "d").entry("w").shape == Shape{2, 3});
    return entries("q");
  };
  CHECK(parts("nvfp4:axis=col,rht=16") == Names{"w.codes", "w.scales", "w.tensor_scale", "w.amax"});
  CHECK(parts("nvfp4:dialect=vllm,global=row") ==
        Names{"w.codes", "w.scales", "w.tensor_scale", "w.global_scale"});
  CHECK(parts("nvfp4:prescale=3/4") == Names{"w.codes", "w.scales", "w.tensor_scale"});
  CHECK(parts("fp8") == Names{"w.codes", "w.scales"});
  CHECK(parts("bf16") == Names{"w.codes"});
}

TEST_CASE_METHOD(Model, "a dump that contradicts its scheme is refused") {
  const RawEntry codes = {"w.codes", "U8", "4,16", std::string(64, '\x77')};
  const RawEntry scales = {"w.scales", "U8", "4,2", std::string(8, '\x38')};
  const auto refused = [&](const std::vector<RawEntry>& parts, const std::string& scheme) {
    write("dump", safetensors(parts));
    return refusal(*this, "fp4lab dequantize dump -o d -s " + scheme);
  };
  CHECK_THAT(refused({codes, scales, {"w.global_scale", "F32", "1", floats({9})}}, "nvfp4"),
             contains("vllm read .global_scale"));
  CHECK_THAT(
      refused({codes, scales, {"w.amax", "F32", "1", floats({9})}}, "nvfp4:dialect=modelopt"),
      contains("te reads .amax"));
  CHECK_THAT(refused({codes, {"w.scales", "F8_E8M0", "4,2", scales.data}}, "nvfp4"),
             contains("need e4m3 codes"));
  CHECK_THAT(refused({{"w.codes", "F8_E5M2", "4,16", codes.data}, scales}, "mxfp8:block=8"),
             contains("need e4m3 codes"));
  CHECK_THAT(refused({codes, scales}, "mxfp6-e2m3:block=8"), contains("more than the 6 bits"));
  CHECK_THAT(refused({codes, scales}, "fp8:scale=none"), contains("no block scales"));
  CHECK_THAT(refused({codes, scales}, "nvfp4:block=2x8"), contains("need 2x4 U8"));
}

TEST_CASE_METHOD(Model, "flat scales that could be swizzled get a note") {
  write("dump", safetensors({{"w.codes", "U8", "8,32", std::string(256, '\x11')},
                             {"w.scales", "U8", "32", std::string(32, '\x38')}}));
  CHECK_THAT(run(*this, "fp4lab dequantize dump -s nvfp4 -o d").err, contains("--scale-layout"));
  CHECK(run(*this, "fp4lab dequantize dump -s nvfp4 --scale-layout linear --tensor-scale 1 -o d")
            .err.empty());
}

TEST_CASE_METHOD(Model, "groups that are not chosen are not lost, and ends may start with 0") {
  succeed("fp4lab quantize m -s mxfp4 --groups ends:0,1,2 --tensors 'w[2]' -o q");
  CHECK(bytes("q", "w[2].scales") == "\x80");
  CHECK(bytes("q", "w") == bytes("m", "w"));
}

TEST_CASE_METHOD(Model, "what would mislead is pointed out") {
  CHECK_THAT(refusal(*this, "fp4lab quantize m -s mxfp4 -o q.npy"), contains("safetensors"));
  CHECK_THAT(run(*this, "fp4lab analyze m -s 'nvfp4:rht=2,seed={0,1}'").err, contains("signs="));
  write("n", safetensors({{"x", "F32", "4", floats({std::nanf(""), 1, 2, 3})}}));
  CHECK_THAT(run(*this, "COLUMNS=200 fp4lab analyze n -s nvfp4:rht=4 nvfp4").out,
             contains("1 value; up to 4 after"));
  const std::string block = run(*this, "fp4lab explain n -s nvfp4:round=stochastic --at 1").out;
  CHECK_THAT(block, contains("stored as NaN"));
  CHECK_THAT(block, contains("  random"));
}

TEST_CASE_METHOD(Model, "swizzled scales are padded, and decode to the same values") {
  succeed("fp4lab quantize m -s mxfp4 --scale-layout 128x4 -o q && fp4lab dequantize q -o d");
  std::string scales(512, '\0');
  scales[0] = '\x7f';
  scales[16] = '\x80';
  CHECK(bytes("q", "w.scales") == scales);
  CHECK(bytes("d", "w") == floats({6, 1, -2, 12, 1, 0}));

  write("dump", safetensors({{"w.codes", "U8", "4", "\x27\x0c\x17\x00"s},
                             {"w.scales", "U8", "512", scales}}));
  CHECK_THAT(run(*this, "fp4lab dequantize dump -o d2").err, contains("--scheme SCHEME"));
  succeed("fp4lab dequantize dump -s mxfp4 --scale-layout 128x4 --shape 2x3 -o d2");
  CHECK(bytes("d2", "w") == bytes("d", "w"));
}

TEST_CASE_METHOD(Model, "groups are stored by themselves, empty ones too") {
  succeed(
      "fp4lab quantize m -s nvfp4 --tensors w --groups 0,1,1,2 -o q && fp4lab dequantize q -o d");
  CHECK(bytes("q", "w[0].amax") == floats({7}));
  CHECK(bytes("q", "w[2].amax") == floats({12}));
  CHECK(Checkpoint(*this / "d").entry("w[1]").shape == Shape{0, 3});
}

TEST_CASE_METHOD(Model,
                 "scales are never taken for weights, so schemes can be mixed in two passes") {
  succeed("fp4lab quantize m -s fp8 --tensors w -o q");
  CHECK(texts(results(*this, "fp4lab analyze q -s nvfp4"), "tensor") == Names{"b"});
  succeed("fp4lab quantize q -s mxfp4 -o q2 && fp4lab dequantize q2 --tensors b -o d");
  CHECK(bytes("d", "b") == floats({0.25F}));
  CHECK(load_quantized(Checkpoint(*this / "d"), "w").scheme.name() == "fp8");
}

TEST_CASE_METHOD(Model, "no input is overwritten, under any of its names") {
  const std::string before = read("m");
  succeed("ln -s m link");
  for (const std::string command :
       {"quantize m -s fp8 -o ./m", "quantize m -s fp8 -o link", "analyze . --csv m",
        "inspect link --json m", "formats --json m"}) {
    const Outcome outcome = run(*this, "fp4lab " + command);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, contains("would overwrite"));
  }
  CHECK(read("m") == before);
}

TEST_CASE_METHOD(Model, "a failed write leaves nothing behind") {
  write("m",
        safetensors({{"w", "F32", "4096", std::string(16384, '\0')}, {"w.scales", "I8", "", "a"}}));
  const Outcome clash = run(*this, "fp4lab quantize m -s fp8 -o q");
  CHECK(clash.status == 2);
  CHECK_THAT(clash.err, contains("two entries would be named 'w.scales'"));
  const Outcome full = run(*this, "ulimit -f 2; fp4lab quantize m -s fp8 --drop-others -o q");
  CHECK(full.status == 2);
  CHECK_THAT(full.err, contains("q: cannot write it"));
  CHECK(names() == Names{"m"});
}

TEST_CASE_METHOD(Model, "threads that cannot finish a file leave the earlier one as it was") {
  write("m", safetensors({{"w", "F32", "512,1024", std::string(1 << 21, '?')}}));
  succeed("fp4lab quantize m -s nvfp4 -o q && fp4lab dequantize q -o d --threads 3");
  const std::string before = read("d");
  CHECK_THAT(refusal(*this, "ulimit -f 1000; fp4lab dequantize q -o d --threads 3"),
             contains("d: cannot write it: File too large"));
  CHECK((read("d") == before));
  CHECK(names() == Names{"d", "m", "q"});
}

TEST_CASE_METHOD(Model, "an interrupted run removes its unfinished file") {
  const int signal = GENERATE(SIGINT, SIGTERM);
  // Nobody reads the pipe, so the command waits there with its JSON file already begun.
  const Outcome outcome = run(*this, R"(mkfifo pipe
    env --default-signal fp4lab analyze m --json out --csv pipe &
    for _ in {1..1000}; do compgen -G '.*.partial' && break; sleep 0.01; done
    sleep 0.1; kill -)" + std::to_string(signal) +
                                         " $!; wait $!");
  CHECK_THAT(outcome.out, contains(".partial"));
  CHECK(outcome.status == 128 + signal);
  CHECK(names() == Names{"m", "pipe"});
}

TEST_CASE_METHOD(Model, "a tensor scale under another name must be named") {
  // The code 6 under the block scale 448.
  write("dump", safetensors({{"w.codes", "U8", "1,8", std::string(8, '\x77')},
                             {"w.scales", "U8", "1,1", "\x7e"},
                             {"w.scale_2", "F32", "1", floats({1.0F / 512})}}));
  CHECK_THAT(refusal(*this, "fp4lab dequantize dump -s nvfp4 -o d"), contains("'w.scale_2'"));
  write("ab", safetensors({{"a.codes", "U8", "1,8", std::string(8, '\x77')},
                           {"a.scales", "U8", "1,1", "\x7e"},
                           {"a_scale", "F32", "1", floats({0.5F})},
                           {"b", "F32", "1,16", floats(std::vector(16, 6.0F))},
                           {"d", "F32", "1,1", floats({16 * 6 * 448 * 0.5F * 6})}}));
  CHECK_THAT(refusal(*this, "fp4lab gemm ab -s nvfp4"), contains("'a_scale'"));
  CHECK_THAT(refusal(*this, "fp4lab check-gemm ab -s nvfp4"), contains("'a_scale'"));
  succeed("fp4lab check-gemm ab -s nvfp4 --a-tensor-scale a_scale");
  succeed("fp4lab dequantize dump -s nvfp4 --tensor-scale w.scale_2 -o d");
  CHECK(bytes("d", "w") == floats(std::vector(16, 5.25F)));
}

TEST_CASE_METHOD(Model, "dequantize gives back the input's order of axes") {
  // Whole numbers of up to 8 bits are exact in BF16, so every value must return to its place.
  std::vector<float> values(2 * 3 * 20);
  std::iota(values.begin(), values.end(), 0.0F);
  const std::string data = floats(values);
  write("x", safetensors({{"t", "F32", "2,20,3", data},
                          {"square", "F32", "3,3", data.substr(0, 36)},
                          {"vector", "F32", "120", data}}));
  for (const std::string axis : {"0", "1", "-1", "-2"}) {
    INFO(axis);
    succeed("fp4lab quantize x -s bf16 -o q --block-axis " + axis + " && fp4lab dequantize q -o d");
    CHECK(Checkpoint(*this / "d").entry("t").shape == Shape{2, 20, 3});
    for (const char* name : {"t", "square", "vector"}) CHECK(bytes("d", name) == bytes("x", name));
  }
  succeed(
      "fp4lab quantize x -s bf16 -o q --block-axis -2 --groups stacked && fp4lab dequantize q -o "
      "d");
  CHECK(Checkpoint(*this / "d").entry("t[1]").shape == Shape{20, 3});
  CHECK(bytes("d", "t[1]") == data.substr(data.size() / 2));

  succeed(
      "fp4lab quantize x -s bf16 --tensors t --block-axis 0 -o q && fp4lab quantize q -s bf16 -o "
      "q2 && fp4lab dequantize q2 -o d");
  for (const char* name : {"t", "square"}) CHECK(bytes("d", name) == bytes("x", name));
}

TEST_CASE_METHOD(Model, "check follows a moved axis through quantize and dequantize") {
  write("x", safetensors({{"t", "F32", "2,32,48", floats(normal_values(3072, 1))},
                          {"square", "F32", "32,32", floats(normal_values(1024, 2))}}));
  for (const std::string groups : {"", " --groups stacked"}) {
    succeed("fp4lab quantize x -s mxfp4 --block-axis -2 -o q" + groups +
            " && fp4lab dequantize q -o d");
    succeed("fp4lab check x q --strict" + groups);
    succeed("fp4lab check x d -s mxfp4 --block-axis -2 --strict" + groups);
  }
}

}  // namespace
}  // namespace fp4lab::test
