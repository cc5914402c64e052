#include <cmath>
#include <limits>

#include "cli/program.hpp"
#include "fp4lab/workflows.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using Names = std::vector<std::string>;

// Under mxfp4 the scale is 1, and these become 6 (clipped), 1, 0 (flushed) and -2 (a tie).
const std::string& block() {
  static const std::string bytes = floats({7, 1, 0.125F, -2.5F});
  return bytes;
}

struct Workspace : Folder {
  Workspace() { write("w.npy", npy("<f4", "1, 4", block())); }

  void check_refused(const std::string& command, const std::string& cause) const {
    INFO(command);
    const Outcome outcome = run(*this, command);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    CHECK_THAT(outcome.err, contains(cause));
  }
};

TEST_CASE_METHOD(Workspace, "only a run that wants pictures pays for close-ups") {
  const AnalyzeRequest request = {.paths = {*this / "w.npy"}};
  const auto page = [&](const RunOptions& options) {
    return fp4lab::run(request, options).render(ReportForm::html);
  };
  CHECK_THAT(page({}), !contains("Error per block"));
  CHECK_THAT(page({.pictures = true}), contains("Error per block"));
  CHECK_THAT(page({.reports = {{ReportForm::html, *this / "r.html"}}}),
             contains("Error per block"));
}

TEST_CASE_METHOD(Workspace, "analyze gives the figures worked out by hand") {
  const io::JsonArray all = results(*this, "fp4lab analyze w.npy");
  REQUIRE(texts(all, "scheme") == Names{"nvfp4", "mxfp4", "fp8"});
  const io::Json& mxfp4 = all[1];
  const double squared_error = 1 + 0.125 * 0.125 + 0.25;
  CHECK(io::text_member(mxfp4, "source") == "w.npy");
  CHECK(io::sizes_member(mxfp4, "shape") == std::vector<std::int64_t>{1, 4});
  CHECK(number(mxfp4, "bits_per_value") == 6);
  CHECK(number(mxfp4, "mse") == squared_error / 4);
  CHECK_THAT(number(mxfp4, "sqnr_db"), WithinRel(10 * std::log10(56.265625 / squared_error), 1e-9));
  CHECK(number(mxfp4, "max_error") == 1);
  CHECK(number(mxfp4, "bias") == -0.625 / 4);
  CHECK(number(mxfp4, "flushed_share") == 0.25);
  CHECK(number(mxfp4, "clipped_share") == 0.25);

  const Outcome outcome = run(*this, "fp4lab analyze w.npy -s mxfp4 --csv out.csv");
  CHECK_THAT(outcome.out, contains("mxfp4   6.00  16.48  3.16e-1"));
  CHECK(outcome.err.empty());
  CHECK_THAT(read("out.csv"), contains("\nw.npy,w,1x4,F32,mxfp4,6,"));
}

TEST_CASE_METHOD(Workspace, "the detail says where the error comes from") {
  const std::string command = "fp4lab analyze w.npy -s mxfp4 --detail";
  const io::JsonArray all = results(*this, command);
  CHECK_THAT(number(at(all[0], "detail"), "clipping_share"), WithinRel(1 / 1.265625, 1e-9));
  CHECK_THAT(run(*this, command).out, contains("79.01% from clipping") && contains("[0]=79.01%"));
}

TEST_CASE_METHOD(Workspace, "explain shows numbers, bits and the distance from the boundary") {
  const std::string command = "fp4lab explain w.npy -s mxfp4 --at 0,3";
  const io::JsonArray values = results(*this, command);
  REQUIRE(values.size() == 4);
  CHECK(number(values[2], "boundary_distance") == -0.125);
  CHECK(number(values[3], "code") == 0b1100);
  CHECK_THAT(run(*this, command).out, contains("e8m0 code 0x7f") && contains("> 0,3") &&
                                          contains("c0200000  1 10 0") && contains("tie"));
  check_refused("fp4lab explain w.npy --at 1,0", "outside");
  check_refused("fp4lab explain w.npy --at 1", "ROW,COL");
}

TEST_CASE_METHOD(Workspace, "a sweep means the same however the shell has left it") {
  const std::string sweep = "nvfp4:rule={4over6-mse,up},round={stochastic,toward-zero}";
  const Names expected = {"nvfp4:rule=4over6-mse,round=toward-zero",
                          "nvfp4:rule=up,round=stochastic", "nvfp4:rule=up,round=toward-zero"};
  for (const std::string& flag :
       {"-s '" + sweep + "'", "-s " + sweep, "-s=" + sweep, "-s" + sweep, "--scheme=" + sweep}) {
    CHECK(texts(results(*this, "fp4lab analyze " + flag + " w.npy"), "scheme") == expected);
  }
  CHECK_THAT(run(*this, "fp4lab analyze w.npy -s " + sweep).err, contains("note: skipped"));
  check_refused("fp4lab analyze w.npy -s fp8 -s nvfp4:rule=4over6-mse,round=stochastic", "round");
  check_refused("fp4lab analyze w.npy -s {fp8,mxpf4}", "did you mean 'mxfp4'");
}

TEST_CASE_METHOD(Workspace, "odd tensors are reported and leave the totals sound") {
  write("odd", safetensors({{"w", "F32", "4", block()},
                            {"nan", "F32", "2",
                             floats({std::nanf(""), std::numeric_limits<float>::infinity()})},
                            {"zero", "F32", "1", floats({0})},
                            {"none", "F32", "0,3", ""},
                            {"ids", "I8", "1", "a"},
                            {"fp8", "F8_E4M3", "1", "a"}}));
  const Outcome outcome = run(*this, "fp4lab analyze odd -s mxfp4 --json out.json");
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out,
             contains("nan (2 values)") && contains("SQNR: zero") && contains("Empty: none"));
  CHECK_THAT(outcome.err, contains("skipped 'ids'") && contains("skipped 'fp8'"));
  const io::Json report = io::parse_object(read("out.json"));
  CHECK(io::dump(at(at(report, "results").as<io::JsonArray>()->at(2), "sqnr_db")) == "null");
  CHECK(number(at(report, "totals").as<io::JsonArray>()->at(0), "mse") == 1.265625 / 5);
  check_refused("fp4lab analyze odd --tensors ids", "no F32");
}

TEST_CASE_METHOD(Workspace, "an unreadable input is reported and the rest are analysed") {
  write("bad.npy", "");
  write("x.npy", npy("<f4", "4,", block()));
  for (const std::string paths : {"w.npy bad.npy x.npy", "."}) {
    const Outcome outcome = run(*this, "fp4lab analyze " + paths);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, contains("bad.npy: the file is empty"));
    CHECK_THAT(outcome.out, contains("\nx.npy") && contains("Total of 2 tensors"));
  }
  const io::Json listed = io::parse_object(run(*this, "fp4lab inspect w.npy bad.npy --json -").out);
  CHECK_THAT(io::dump(at(listed, "errors")), contains("bad.npy: the file is empty"));
}

TEST_CASE_METHOD(Workspace, "patterns select tensors and groups") {
  write("m", safetensors({{"w", "F32", "2,1,2", block()},
                          {"w1", "F32", "4,1", block()},
                          {"v[3]", "F32", "4", block()},
                          {"ends", "I32", "3", bytes_of<int>({1, 1, 4})}}));
  const auto chosen = [&](const std::string& flags) {
    return texts(results(*this, "fp4lab analyze m -s fp8 " + flags), "tensor");
  };
  CHECK(chosen("--tensors 'w*'") == Names{"w", "w1"});
  CHECK(chosen("--tensors 'v[3]' --tensors '[w-x][0-9]'") == Names{"w1", "v[3]"});
  CHECK(chosen("--groups stacked") == Names{"w[0]", "w[1]", "w1", "v[3]"});
  CHECK(chosen("--groups stacked --tensors 'w[1]'") == Names{"w[1]"});
  CHECK(chosen("--groups ends --tensors w1") == Names{"w1[0]", "w1[1]", "w1[2]"});
  const io::JsonArray groups =
      results(*this, "fp4lab analyze m -s fp8 --tensors w1 --groups 0,1,4 --valid-rows 0,2");
  CHECK(number(groups.at(0), "values") == 0);
  CHECK(number(groups.at(1), "values") == 2);
  check_refused("fp4lab analyze m --tensors endz", "did you mean 'ends'");
  check_refused("fp4lab analyze m --tensors nds", "did you mean '*nds*'");
  check_refused("fp4lab analyze m --groups 0,4", "tensor 'w'");
  check_refused("fp4lab analyze m --groups stakced", "did you mean 'stacked'");
  check_refused("fp4lab analyze w.npy --groups stacked", "three or more axes");
  check_refused("fp4lab explain m", "3 tensors are selected");
}

TEST_CASE_METHOD(Workspace, "the report is the same on any number of threads") {
  std::vector<float> values(1 << 19);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  write("big.npy", npy("<f4", "512, 1024", floats(values)));
  const std::string command = "fp4lab analyze big.npy --json - --threads ";
  const std::string one = run(*this, command + "1").out;
  CHECK_THAT(one, contains("\"values\": 524288"));
  CHECK(run(*this, command + "3").out == one);
}

TEST_CASE_METHOD(Workspace, "names stay text in every output") {
  write("m", safetensors({{"=\\u001b[2J", "F32", "4", block()}, {"\\u001b]0;", "I8", "", "a"}}));
  for (const std::string command : {"analyze m", "analyze m --csv -", "analyze m --json -",
                                    "inspect m", "explain m", "analyze $'\\e[2J'"}) {
    const Outcome outcome = run(*this, "fp4lab " + command);
    CHECK_THAT(outcome.out + outcome.err, contains("1b[2J") && !contains("\x1b"));
  }
  write("caf\xe9.npy", npy("<f4", "4,", block()));
  CHECK(texts(results(*this, "fp4lab inspect caf*"), "tensor") == Names{"caf\\xe9"});
}

TEST_CASE_METHOD(Workspace, "bad usage is refused with a way forward") {
  check_refused("fp4lab", "Usage");
  check_refused("fp4lab analyse w.npy", "did you mean 'analyze'");
  check_refused("fp4lab analyze w.npy --thread 2", "did you mean '--threads'");
  check_refused("fp4lab analyze w.npy --threads -1", "--threads");
  check_refused("fp4lab analyze w.npy --sort snr", "did you mean 'sqnr'");
  check_refused("fp4lab analyze w.npy --json", "--json needs a value");
  check_refused("fp4lab analyze w.npy --json --detail", "--json needs a value");
  check_refused("fp4lab analyze --json= out w.npy", "needs a value");
  check_refused("fp4lab analyze w.npy --json - --csv -", "both name");
  check_refused("fp4lab analyze w.npy --json absent/out", "absent/out");
  check_refused("fp4lab analyze w.npy --valid-rows 1", "needs --groups");
  check_refused("fp4lab analyze absent -s nvfp4:blok=8", "did you mean 'block'");
  check_refused("fp4lab analyze", "PATH is required");
  check_refused("fp4lab analyze w.npy >/dev/full", "standard output");
  check_refused("fp4lab quantize w.npy -s fp8", "--output OUT is required");
  check_refused("fp4lab quantize w.npy -s {fp8,nvfp4} -o q", "one scheme");
  check_refused("fp4lab quantize absent -s fp8 --scale-layout 128x4 -o q", "one-byte");
  check_refused("fp4lab dequantize w.npy -o q", "no quantized tensor");
  check_refused("fp4lab formats nvpf4", "did you mean 'nvfp4'");
  CHECK(names() == Names{"w.npy"});
}

TEST_CASE_METHOD(Workspace, "help and formats describe the product") {
  for (const std::string command :
       {"analyze", "quantize", "dequantize", "inspect", "formats", "explain"}) {
    const Outcome outcome = run(*this, "fp4lab " + command + " --help");
    CHECK(outcome.status == 0);
    CHECK_THAT(outcome.out, contains("Examples:\n  fp4lab " + command));
  }
  CHECK_THAT(run(*this, "fp4lab --version").out, contains("fp4lab 0."));
  CHECK_THAT(run(*this, "fp4lab formats").out, contains("114688") && contains("mxint8") &&
                                                   contains("prescale") && contains("llama.cpp"));
  CHECK_THAT(run(*this, "fp4lab formats E2M1").out, contains("0x0d  1 10 1     -3"));
  CHECK_THAT(run(*this, "fp4lab formats nvfp4:scale={e4m3,e8m0} --csv -").out,
             contains(",rule,rceil\n"));
}

}  // namespace
}  // namespace fp4lab::test
