// The commands `layer` and `plan`.
#include <cmath>
#include <sstream>

#include "cli/program.hpp"
#include "fp4lab/recipe.hpp"
#include "report/text.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kConfig =
    R"({"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4})";

// Under mxfp4 only the 7 of l.2.x changes, to 6.
struct Recorded : Folder {
  Recorded() {
    const RawEntry w = {"l.2.w", "F32", "1,2", floats({1, 2})};
    write("r", safetensors({{"l.10.mlp.x", "F32", "1,2", floats({1, 1})},
                            {"l.10.mlp.w", "F32", "3,2", floats({1, 2, 3, 4, 1, 1})},
                            {"l.2.x", "F32", "1,2", floats({7, 1})},
                            w,
                            {"l.2.dy", "F32", "1,1", floats({2})},
                            {"lost.x", "F32", "1", floats({1})}}));
    write("config.json", kConfig);
    std::filesystem::create_symlink(FP4LAB_SAMPLE, *this / "sample");
  }

  [[nodiscard]] io::Json report(const std::string& command) const {
    return io::parse_object(run(*this, command + " --json -").out);
  }
};

int widest_line(const std::string& text) {
  std::istringstream lines(text);
  int widest = 0;
  for (std::string line; std::getline(lines, line);)
    widest = std::max(widest, report::display_width(line));
  return widest;
}

TEST_CASE_METHOD(Recorded, "layer reports the errors worked out by hand") {
  const io::JsonArray records = results(*this, "fp4lab layer r -s mxfp4");
  REQUIRE(texts(records, "layer") == Names{"l.2", "l.10.mlp"});
  const io::Json& y = at(records[0], "y");
  CHECK(number(y, "bias") == -1);  // 8 in place of 9
  CHECK_THAT(number(y, "sqnr_db"), WithinRel(10 * std::log10(81.0), 1e-12));
  CHECK(number(at(y, "sources"), "x") == 1);
  CHECK(number(at(y, "sources"), "w") == 0);
  // dW is (12, 2) in place of (14, 2).
  CHECK_THAT(number(records[0], "gradient_to_noise"), WithinRel(std::sqrt(200.0 / 4), 1e-12));
  CHECK(number(records[0], "rows") == 1);
  CHECK(at(at(records[1], "dw"), "mse").as<std::monostate>() != nullptr);

  const io::Json quick = at(results(*this, "fp4lab layer r -s mxfp4 --no-sources").at(0), "y");
  CHECK(number(quick, "bias") == -1);
  CHECK(at(at(quick, "sources"), "x").as<std::monostate>() != nullptr);

  const Outcome csv = run(*this, "fp4lab layer r --csv - | awk -F, '{print NF}' | uniq | wc -l");
  CHECK(std::stoi(csv.out) == 1);
  CHECK_THAT(csv.err, contains("r::lost.x: there is no 'lost.w'"));
}

TEST_CASE_METHOD(Recorded, "layer sweeps recipes and schemes, quoted or not") {
  const auto recipes = [&](const std::string& flags) {
    return texts(results(*this, "fp4lab layer r --tensors l.2 " + flags), "recipe");
  };
  CHECK(recipes("") == Names{"te_nvfp4", "mxfp4", "fp8"});
  const Names sizes = {"te_nvfp4_no_rht", "te_nvfp4", "te_nvfp4:wgrad.rht=64"};
  CHECK(recipes("--recipe 'te_nvfp4:wgrad.rht={off,16,64}'") == sizes);
  CHECK(recipes("--recipe te_nvfp4:wgrad.rht={off,16,64}") == sizes);
  CHECK(recipes("--w-scheme {nvfp4,fp8}") == Names{"w=nvfp4", "w=fp8"});
  CHECK(recipes("-s fp8 --dy-scheme={fp8,fp8-e5m2}") == Names{"all=fp8", "fp8"});
  CHECK(recipes("--recipe fp8 --x-scheme bf16") == Names{"fp8:x=bf16"});
  CHECK(recipes("--recipe te_nvfp4 --x-scheme nvfp4 --dy-scheme nvfp4:round=stochastic") ==
        Names{"te_nvfp4"});
  CHECK(Recipe(recipes("--w-scheme nvfp4:rht=16").at(0)) ==
        Recipe("w=nvfp4,fprop.rht=16,dgrad.rht=16"));
  // Of four combinations, two have a Hadamard transform on one side only.
  CHECK(recipes("--x-scheme 'nvfp4:rht={off,16}' --w-scheme 'nvfp4:rht={off,16}'").size() == 2);
  CHECK_THAT(run(*this, "fp4lab layer r --w-scheme nvfp4").err, contains("'fp32' was used"));
}

TEST_CASE_METHOD(Recorded, "layer on real tensors fits 80 columns, and repeats on any threads") {
  const std::string command =
      "COLUMNS=80 fp4lab layer sample --rows 20 --seeds 3 --recipe te_nvfp4_no_rht te_nvfp4 ";
  const Outcome text = run(*this, command + "--detail --threads 1");
  CHECK(widest_line(text.out) <= 80);
  CHECK_THAT(text.out, contains("Against te_nvfp4_no_rht, paired over 3 seeds"));

  const io::JsonArray all = results(*this, command + "--threads 1");
  const io::JsonArray one = results(*this, command + "--threads 3 --tensors '*.o_proj'");
  CHECK(io::dump(one.at(1)) == io::dump(all.at(11)));
  CHECK(number(one[1], "rows") == 32);
  CHECK(number(at(at(one[1], "dx"), "gain_db"), "high") == 0);  // the recipes differ in Wgrad alone
  const io::Json& gain = at(at(one[1], "dw"), "gain_db");
  CHECK(number(gain, "low") < number(gain, "high"));
}

TEST_CASE_METHOD(Recorded, "layer takes experts, and keeps names as text") {
  write("moe", safetensors({{"=\\u001b.x", "F32", "2,1", floats({7, std::nanf("")})},
                            {"=\\u001b.w", "F32", "3,1,1", floats({1, 2, 3})}}));
  const std::string command = "fp4lab layer moe -s mxfp4 --groups 0,0,1,2";
  const io::JsonArray records = results(*this, command);
  CHECK(number(records.at(0), "rows") == 0);
  CHECK(number(at(records.at(1), "y"), "bias") == -2);
  CHECK(number(at(records.at(2), "y"), "non_finite") == 1);
  const Outcome outcome = run(*this, command + " --csv c && cat c");
  CHECK_THAT(outcome.out + outcome.err, !contains("\x1b") && contains(",'=") && contains("NaN"));
  CHECK(io::dump(results(*this, "fp4lab layer moe -s mxfp4 --groups 0,0,1")) == io::dump(records));
  CHECK_THAT(refusal(*this, "fp4lab layer moe --groups 0,1,2"), contains("starts:0,1,2"));
  CHECK_THAT(refusal(*this, "fp4lab layer moe"), contains("--groups"));
  CHECK_THAT(run(*this, "fp4lab layer moe --groups 0,0,1,1").err, contains("1 of the 2 rows"));
}

TEST_CASE_METHOD(Recorded, "plan ranks a recording, and sizes a config") {
  const io::Json plan = report("fp4lab plan r -s mxfp4 --budget 25%");
  CHECK(io::dump(at(plan, "keep_in_bf16")) == R"(["l.2"])");
  CHECK_THAT(number(at(plan, "speedup_ceiling"), "GB200"),
             WithinRel(1 / (0.75 / 2 + 0.25 * 2), 1e-12));
  CHECK_THAT(run(*this, "fp4lab plan r -s mxfp4").out, contains("takes 25.00% of the work"));
  CHECK(texts(results(*this, "fp4lab plan r --mlp-only --budget 0"), "recipe") ==
        Names{"te_nvfp4", "fp8"});

  // GPT-2's MLPs are two thirds of its linear layers. Windows may add a mark and its line ends.
  write("windows.json", "\xEF\xBB\xBF\r\n" + std::string(kConfig) + "\r\n");
  for (const std::string path : {"config.json", "windows.json"}) {
    const io::Json sized = report("fp4lab plan --mlp-only --budget 0 " + path);
    CHECK_THAT(number(at(sized, "speedup_ceiling"), "GB300"), WithinRel(1.8, 1e-12));
  }
  const Outcome folder =
      run(*this, "mkdir m && cp config.json m && COLUMNS=80 fp4lab plan m --budget 0.5");
  CHECK_THAT(folder.out, contains("Keep the last 6 ") && contains("Ceiling on the speed-up"));
  CHECK(widest_line(folder.out) <= 80);
}

TEST_CASE_METHOD(Recorded, "plan weighs layers by their rows, and ranks all by one measure") {
  const std::string one = floats({1});
  write("moe", safetensors({{"attention.x", "F32", "2,1", floats({1, 1})},
                            {"attention.w", "F32", "1,1", one},
                            {"expert0.x", "F32", "1,1", one},
                            {"expert0.w", "F32", "1,1", one},
                            {"expert1.x", "F32", "1,1", one},
                            {"expert1.w", "F32", "1,1", one}}));
  const io::Json plan = report("fp4lab plan moe --mlp-only --budget 0");
  CHECK_THAT(number(at(plan, "speedup_ceiling"), "GB300"), WithinRel(1 / (0.5 + 0.5 / 3), 1e-12));
  CHECK(io::text_member(report("fp4lab plan r"), "damage") == "y");
}

TEST_CASE_METHOD(Recorded, "plan counts what a layer costs, and says when it has no gradients") {
  // The 7s become 6, so the loss's variances are 3 * (1 * 1)^2 and (1.5 * 1)^2.
  write("two", safetensors({{"wide.x", "F32", "1,1", floats({7})},
                            {"wide.w", "F32", "3,1", floats({1, 1, 1})},
                            {"wide.dy", "F32", "1,3", floats({1, 1, 1})},
                            {"small.x", "F32", "1,1", floats({7})},
                            {"small.w", "F32", "1,1", floats({1})},
                            {"small.dy", "F32", "1,1", floats({1.5F})}}));
  const io::Json plan = report("fp4lab plan two -s mxfp4 --budget 75%");
  CHECK(io::dump(at(plan, "keep_in_bf16")) == R"(["small"])");
  CHECK(io::text_member(plan, "ranking") == "damage_per_work");
  CHECK_THAT(run(*this, "fp4lab plan two").out,
             contains("Bits per weight") && contains("embedding"));

  CHECK(io::text_member(report("fp4lab plan r"), "ranking") == "ends");
  CHECK_THAT(run(*this, "fp4lab plan r --budget 1").out,
             contains("backward") && !contains("training"));
}

TEST_CASE_METHOD(Recorded, "plan gives fused layers one precision, and lists all that stay BF16") {
  const io::Json plan =
      report("fp4lab plan config.json --tensors '*0*.q_proj' --budget 0 --others bf16");
  CHECK(at(plan, "keep_in_bf16").as<io::JsonArray>()->size() == 12 - 3);
  CHECK_THAT(io::dump(at(plan, "keep_in_bf16")), !contains("0.self_attn.k_proj"));
}

TEST_CASE_METHOD(Recorded, "layer gives no verdict on a gradient that is undefined") {
  const std::string nan = floats({std::nanf("")});
  write("n", safetensors(
                 {{"x", "F32", "1,1", nan}, {"w", "F32", "1,1", nan}, {"dy", "F32", "1,1", nan}}));
  CHECK_THAT(run(*this, "fp4lab layer n").out, contains("dW/noise") && !contains("No dW/noise"));
}

TEST_CASE_METHOD(Recorded, "layer and plan refuse bad input with the cause") {
  write("bad",
        safetensors({{"q.x", "F32", "1,2", floats({1, 1})}, {"q.w", "F32", "1,1", floats({1})}}));
  write("none", safetensors({{"weight", "F32", "1", floats({1})}}));
  const auto error = [&](const std::string& words) { return refusal(*this, "fp4lab " + words); };
  CHECK_THAT(error("layer bad"), contains("layer 'q': x is [1, 2] and w is [1, 1]"));
  CHECK_THAT(error("layer none"), contains("LAYER.x"));
  CHECK_THAT(refusal(*this, "fp4lab quantize r -s fp8 --tensors '*.dy' -o q && fp4lab layer q"),
             contains("'l.2.dy' is quantized"));
  CHECK_THAT(error("plan r --others bf16"), contains("--mlp-only"));
  CHECK_THAT(error("layer r --recipe te_nvfp4 --x-scheme nvfp4:rht=32"),
             contains("--recipe te_nvfp4 --x-scheme nvfp4:rht=32: ") && contains("fprop.x") &&
                 contains("fprop.w") && !contains("recipe '"));
  CHECK_THAT(error("layer r --recipe fp8 -s nvfp4"), contains("all=SCHEME"));
  CHECK_THAT(error("layer r --accumulate hopper"), contains("fp32"));
  CHECK_THAT(error("layer r --seeds 0"), contains("--seeds"));
  CHECK_THAT(error("layer r --tensors mlp"), contains("'*mlp*'"));
  CHECK_THAT(error("plan r --budget 15"), contains("15% or 0.15"));
  CHECK_THAT(error("plan r --damage loss"), contains("the dy of r::l.10.mlp.x"));
  CHECK_THAT(error("plan r --sequence 8"), contains("config.json"));
  CHECK_THAT(error("plan r -s {nvfp4,fp8}"), contains("one recipe"));
  CHECK_THAT(error("plan config.json --rows 16"), contains("recorded layers"));
  CHECK_THAT(error("plan config.json --json config.json"), contains("overwrite"));
}

TEST_CASE_METHOD(Recorded, "formats lists the recipes and their operands") {
  CHECK_THAT(run(*this, "fp4lab formats").out, contains("fp8_blockwise"));
  CHECK(texts(results(*this, "fp4lab formats te_nvfp4"), "scheme").back() == "nvfp4:rht=16");
  CHECK(texts(results(*this, "fp4lab formats --recipe fp8"), "scheme").at(2) == "fp8-e5m2");
}

}  // namespace
}  // namespace fp4lab::test
