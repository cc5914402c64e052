#include "checkpoints/models.hpp"
#include "cli/program.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

struct Tiny : Folder {
  // The codes 0.5, 6, -1.5 and 0, under the scale 2 and the tensor scale 0.25.
  Model model = {{{"a.weight", "U8", "1,8", "\x71\x0B"s + std::string(6, 0)},
                  {"a.weight_scale", "F8_E4M3", "1,1", "@"},
                  {"a.weight_scale_2", "F32", "", floats({0.25F})},
                  {"a.input_scale", "F32", "", floats({0.01F})},
                  {"norm.scale", "F32", "1", floats({3})}}};
  std::vector<float> values = {0.25F, 3, -0.75F, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};

  Tiny() { model.save(*this); }

  [[nodiscard]] Names tensors(const std::string& command) const {
    return texts(results(*this, "fp4lab " + command), "tensor");
  }
};

TEST_CASE_METHOD(Tiny, "dequantize decodes a packed weight, and keeps everything else") {
  CHECK(tensors("dequantize q -o d") == Names{"a.weight"});
  CHECK(tensors("inspect d") == Names{"a.weight", "a.input_scale", "norm.scale"});
  CHECK(entry_bytes(*this / "d", "a.weight") == floats(values));
  CHECK_THAT(run(*this, "fp4lab inspect q").out, contains("nvfp4 in the modelopt layout"));
  CHECK_THAT(refusal(*this, "fp4lab dequantize q -s mxfp4 -o d"), contains("--scheme has no use"));

  model.at("a.weight_scale").data = "\x7F";
  model.save(*this);
  CHECK_THAT(run(*this, "fp4lab dequantize q -o d").err, contains("16 NaN or infinite values"));
  model.remove("a.weight_scale_2");
  model.save(*this);
  CHECK_THAT(refusal(*this, "fp4lab dequantize q -o e"),
             contains("no entry with its tensor scale"));
  CHECK(names() == Names{"d", "q"});
  CHECK_THAT(run(*this, "fp4lab analyze q").err, contains("'a.weight' cannot be decoded"));
}

TEST_CASE_METHOD(Tiny, "analyze takes the decoded weights, and says so") {
  write("values", safetensors({{"a.weight", "F32", "1,16", floats(values)}}));
  const io::JsonArray found = results(*this, "fp4lab analyze q values -s nvfp4:element=int4");
  REQUIRE(texts(found, "tensor") == Names{"a.weight", "a.weight"});
  CHECK(number(found[0], "mse") > 0);
  CHECK(number(found[0], "mse") == number(found[1], "mse"));
  CHECK_THAT(run(*this, "fp4lab analyze q").err, contains("decoded 1 weight"));
}

TEST_CASE_METHOD(Tiny, "no command takes a quantizer's scales for weights") {
  for (const char* scale : {"fp8.weight_scale_inv", "fp8.scale", "gptq.scales", "attn.k_scale",
                            "lost.weight_global_scale", "bnb.weight.absmax"}) {
    model.entries.push_back({scale, "F32", "1", floats({1})});
  }
  model.entries.push_back({"fp8.weight", "F8_E4M3", "1", "a"});
  model.entries.push_back({"gptq.qweight", "I32", "1", "abcd"});
  model.save(*this);
  CHECK(tensors("analyze q -s fp8 --tensors '*'") == Names{"a.weight", "norm.scale"});
  CHECK(tensors("quantize q -s fp8 --tensors '*' -o again") == Names{"norm.scale"});
}

TEST_CASE_METHOD(Tiny, "GGUF's other block types are skipped, or copied as bytes") {
  const std::string q8(68, 'q');
  write("m.gguf", Gguf().file({}, {{"q.weight", {32, 2}, 8, q8},
                                   {"none.weight", {0, 2}, 39},
                                   {"w.weight", {32, 1}, 39, "\x7F" + std::string(16, '\x22')}}));
  const Outcome partial = run(*this, "fp4lab analyze m.gguf");
  CHECK(partial.status == 2);
  CHECK_THAT(partial.err, contains("1 linear weight cannot be read as floats, such as 'q.weight'"));
  CHECK(tensors("analyze m.gguf -s fp8 --tensors '[nw]*'") == Names{"none.weight", "w.weight"});
  CHECK_THAT(run(*this, "fp4lab dequantize m.gguf -o d").err, contains("stays Q8_0"));
  CHECK(entry_bytes(*this / "d", "w.weight") == floats(std::vector<float>(32, 1)));
  CHECK(entry_bytes(*this / "d", "q.weight") == q8);
  CHECK(Checkpoint(*this / "d").entry("q.weight").shape == Shape{2, 34});
  CHECK(tensors("audit m.gguf --tensors '[nw]*'") == Names{"none.weight", "w.weight"});
}

TEST_CASE("audit reports its verdict, and ends with the status that goes with it") {
  const Folder folder;
  Model model = quantized_model("compressed-tensors", "nvfp4:dialect=compressed-tensors");
  model.save(folder);
  original_model().save(folder, "o");
  const Outcome passed = run(folder, "fp4lab audit q --original o");
  CHECK(passed.status == 0);
  CHECK_THAT(passed.out, contains("Made by compressed-tensors"));
  CHECK_THAT(passed.out, contains("Verdict: exact (7 exact)"));
  const io::JsonArray one =
      results(folder, "fp4lab audit q --original o --tensors '*.k_proj.weight'");
  CHECK(texts(one, "dialect") == Names{"compressed-tensors"});
  CHECK_THAT(number(one.at(0), "sqnr_db"), WithinAbs(20.4, 0.5));

  model.at(layer("mlp.up_proj.weight_scale")).data.replace(0, 100, 100, '\x7E');
  model.save(folder);
  const Outcome failed = run(folder, "fp4lab audit q --json -");
  CHECK(failed.status == 1);
  CHECK(io::text_member(io::parse_object(failed.out), "verdict") == "fault");
  CHECK_THAT(failed.out, contains("\"id\": \"overflow\""));
  CHECK(run(folder, "fp4lab audit q --max-saturated 50%").status == 0);

  CHECK_THAT(refusal(folder, "fp4lab audit q --max-saturated 5"), contains("from 0 to 1"));
  CHECK_THAT(refusal(folder, "fp4lab audit q --tensors up_proj"), contains("did you mean"));
  CHECK_THAT(refusal(folder, "fp4lab audit o"), contains("no quantized weight"));
  CHECK_THAT(refusal(folder, "fp4lab audit q --json q/config.json"), contains("input"));
  CHECK_THAT(refusal(folder, "fp4lab audit q --original o --csv o/config.json"), contains("input"));
}

TEST_CASE("audit takes what quantize writes") {
  const Folder folder;
  original_model().save(folder, "o");
  const std::string scheme =
      GENERATE("nvfp4", "nvfp4:dialect=vllm", "mxfp4:rule=even", "nvfp4:rule=best",
               "nvfp4:rule=4over6-mse,global_max=448", "fp8", "nvfp4:rht=16,round=stochastic",
               "mxfp4 --scale-layout 128x4", "nvfp4 --block-axis 0");
  const io::JsonArray found = results(
      folder, "fp4lab quantize o -o q -s " + scheme + " >&2 && fp4lab audit q --original o");
  CHECK(texts(found, "verdict") == Names(7, "exact"));
  CHECK(texts(results(folder, "fp4lab audit q"), "verdict") == Names(7, "exact"));
}

}  // namespace
}  // namespace fp4lab::test
