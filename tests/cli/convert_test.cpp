#include <csignal>

#include "cli/program.hpp"
#include "fp4lab/files.hpp"
#include "support/catch.hpp"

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
  CHECK(Checkpoint(*this / "d").metadata() == std::map<std::string, std::string>{{"format", "pt"}});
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

TEST_CASE_METHOD(Model, "swizzled scales are padded, and decode to the same values") {
  succeed("fp4lab quantize m -s mxfp4 --scale-layout 128x4 -o q && fp4lab dequantize q -o d");
  std::string scales(512, '\0');
  scales[0] = '\x7f';
  scales[16] = '\x80';
  CHECK(bytes("q", "w.scales") == scales);
  CHECK(bytes("d", "w") == floats({6, 1, -2, 12, 1, 0}));

  write("dump", safetensors({{"w.codes", "U8", "4", "\x27\x0c\x17\x00"s},
                             {"w.scales", "U8", "512", scales}}));
  CHECK_THAT(run(*this, "fp4lab dequantize dump -o d2").err, contains("-s SCHEME"));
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

}  // namespace
}  // namespace fp4lab::test
