// No command loses a file, and each can be run again.
#include <fmt/format.h>

#include "cli/program.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

struct Workplace : Folder {
  Workplace() {
    const auto matrix = [](const char* name, int seed) {
      return RawEntry{name, "F32", "32,32", floats(normal_values(1024, seed))};
    };
    write("ab", safetensors({matrix("a", 1), matrix("b", 2), matrix("d", 3)}));
    write("rec", safetensors({matrix("l.x", 1), matrix("l.w", 2), matrix("l.dy", 3)}));
    write("s/1.safetensors", read("ab"));
    write("s/2.safetensors", read("rec"));
    write("t.toml", "schemes = ['mxfp4', 'nvfp4']\n[[input]]\npath = 'ab'");
    write("l.toml", "measure = 'y'\nschemes = ['mxfp4', 'nvfp4']\n[[input]]\npath = 'rec'");
    succeed("fp4lab quantize ab -s nvfp4 -o q");
  }

  void succeed(const std::string& script) const {
    const Outcome outcome = run(*this, script);
    INFO(script << "\n" << outcome.err);
    CHECK(outcome.status <= 1);
  }

  /// The command writes `file`.
  void check_guarded(const std::string& command, const std::string& file) const {
    INFO(command);
    write(file, "tensor,shape\nmine,1\n");
    CHECK_THAT(refusal(*this, command), contains(file + ": ") && contains("--force"));
    CHECK(read(file) == "tensor,shape\nmine,1\n");
    succeed(command + " --force");
    CHECK_THAT(read(file), !contains("mine,1"));
    succeed(command);
  }

  void check_kept(const std::string& command, const std::string& file) const {
    INFO(command);
    const std::string before = read(file);
    CHECK_THAT(refusal(*this, command), contains("would overwrite"));
    CHECK(read(file) == before);
  }
};

TEST_CASE_METHOD(Workplace, "every report replaces its own file, and another only by force") {
  for (const std::string command : {"analyze ab",
                                    "analyze 's/{n}.safetensors' --detail",
                                    "quantize ab -s fp8 -o q2",
                                    "dequantize q -o d",
                                    "inspect ab",
                                    "explain ab --tensors a --at 0,0",
                                    "gemm ab -s nvfp4",
                                    "layer rec",
                                    "layer rec --dry-run",
                                    "plan rec",
                                    "study t.toml",
                                    "study l.toml",
                                    "check ab q",
                                    "check-gemm ab -s nvfp4",
                                    "audit q",
                                    "vectors ties -s mxfp4 -o v",
                                    "formats",
                                    "formats e2m1",
                                    "formats nvfp4",
                                    "formats --recipe te_nvfp4"}) {
    check_guarded("fp4lab " + command + " --csv out", "out");
    succeed(fmt::format("fp4lab {0} --json out; fp4lab {0} --json out", command));
  }
  check_guarded("fp4lab analyze ab --json out", "out");
  check_guarded("fp4lab analyze ab --html out", "out");
  check_guarded("fp4lab analyze ab --resume --journal out", "out");
  check_guarded("fp4lab study t.toml -o results", "results/summary.csv");
  check_guarded("fp4lab study l.toml -o results", "results/report.html");
}

TEST_CASE_METHOD(Workplace, "so does every file of tensors") {
  for (const std::string command :
       {"quantize ab -s fp8", "dequantize q", "gemm ab -s nvfp4", "vectors ties -s mxfp4"}) {
    check_guarded("fp4lab " + command + " -o out", "out");
  }
  check_guarded("fp4lab vectors ties -s mxfp4 --raw -o v", "v/index.json");
  check_guarded("fp4lab vectors ties -s mxfp4 --raw -o v", "v/ties.codes.bin");
  succeed(
      "fp4lab vectors tiny -s nvfp4 --raw -o v && fp4lab vectors ties tiny -s mxfp8 --raw -o v");
  succeed("cp " FP4LAB_SAVED_SAMPLES
          "/../../release/format_1.safetensors old && fp4lab quantize ab -s fp8 -o old");
}

TEST_CASE_METHOD(Workplace, "a glob loses no file, even one that fp4lab wrote") {
  check_kept("fp4lab quantize -s nvfp4 -o s/*.safetensors", "s/1.safetensors");
  write("1.bin", floats({1, 2}));
  write("2.bin", floats({3, 4}));
  check_kept("fp4lab analyze --dtype f32 --shape 2 --json *.bin", "1.bin");

  succeed("mkdir qs ds; for i in 1 2; do cp q qs/$i; fp4lab dequantize q -o ds/$i; done");
  check_kept("fp4lab dequantize -o qs/*", "qs/1");
  check_kept("fp4lab quantize -s fp8 -o ds/*", "ds/1");
  check_kept("fp4lab analyze --json ds/*", "ds/1");
  succeed("fp4lab dequantize -o again qs/1 && fp4lab dequantize -o again qs/2");
}

TEST_CASE_METHOD(Workplace, "force replaces no input") {
  for (const std::string command :
       {"quantize ab -s fp8 -o ab", "analyze ab --json ab", "analyze ab --journal ab"}) {
    check_kept("fp4lab " + command + " --force", "ab");
  }
  succeed("mkdir links && ln -s ../q links/q");
  check_kept("fp4lab quantize links -s fp8 -o q --force", "q");
}

TEST_CASE_METHOD(Workplace, "an output in the input's folder is not taken for an input") {
  write("m/config.json", "{}");
  write("m/model.safetensors", read("ab"));
  check_kept("fp4lab analyze m --json m/config.json", "m/config.json");
  for (const std::string folder : {"s", "m"}) {
    const std::string command =
        fmt::format("fp4lab quantize {0} -s fp8 -o {0}/q.safetensors", folder);
    succeed(command);
    const std::string first = read(folder + "/q.safetensors");
    succeed(command);
    CHECK(read(folder + "/q.safetensors") == first);
  }
  CHECK(results(*this, "fp4lab inspect m").size() == 3);
}

TEST_CASE_METHOD(Workplace, "empty files, devices and pipes are written, and links are followed") {
  const std::string json = run(*this, "fp4lab analyze ab --json -").out;
  succeed(
      ": >empty; ln -s later link; fp4lab analyze ab --json empty --csv /dev/null && fp4lab "
      "analyze ab --json link && test -L link || exit 2");
  CHECK(read("empty") == json);
  CHECK(read("later") == json);
  CHECK(run(*this, "fp4lab analyze ab --json /dev/fd/3 3>&1 >/dev/null | cat").out == json);
  succeed("echo earlier >log; fp4lab analyze ab --json /dev/stderr 2>>log");
  CHECK(read("log") == "earlier\n" + json);
  check_kept("ln -s rec other; fp4lab analyze ab --json other", "rec");
}

TEST_CASE_METHOD(Workplace, "no text lands in a file when a standard stream is closed") {
  write("noted", safetensors({{"x", "F32", "1", floats({1})}, {"ids", "I16", "1", "ab"}}));
  const Outcome plain = run(*this, "fp4lab analyze noted --json -");
  REQUIRE_THAT(plain.err, contains("note"));
  for (const std::string closed : {"2>&-", "<&- 2>&-", ">&-", "<&- >&- 2>&-"}) {
    run(*this, "rm -f out; fp4lab analyze noted --json out " + closed);
    CHECK(read("out") == plain.out);
  }
}

}  // namespace
}  // namespace fp4lab::test
