#include "checkpoints/models.hpp"
#include "cli/program.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/weights.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using namespace std::string_literals;

constexpr int kU32 = 4;
constexpr int kText = 8;
constexpr int kArray = 9;

std::string refusal_of(const std::string& bytes) {
  const Folder folder;
  try {
    static_cast<void>(Checkpoint(folder.write("bad.gguf", bytes)));
  } catch (const InputError& error) {
    CHECK_THAT(error.what(), contains("bad.gguf"));
    return error.what();
  }
  return "it was read";
}

std::string values_of(const Checkpoint& checkpoint, const std::string& name) {
  const StoredTensor stored = checkpoint.read(name);
  return {reinterpret_cast<const char*>(stored.bytes().data()), stored.bytes().size()};
}

TEST_CASE("a GGUF file is read in either byte order and at any alignment") {
  const Gguf gguf = {GENERATE(false, true), GENERATE(8U, 32U, 4096U)};
  const std::string pair =
      gguf.number(kText, 4) + gguf.number(2, 8) + gguf.text("a\"") + gguf.text("");
  const std::string many = gguf.number(0, 4) + gguf.number(1000, 8) + std::string(1000, 'x');
  const Folder folder;
  const Checkpoint file(folder.write(
      "m", gguf.file({gguf.key("general.alignment", kU32, gguf.number(gguf.alignment, 4)),
                      gguf.key("i16", 3, gguf.number(0xFFFE, 2)),
                      gguf.key("f32", 6, gguf.number(0x3FC00000, 4)),
                      gguf.key("nested", kArray, gguf.number(kArray, 4) + gguf.number(1, 8) + pair),
                      gguf.key("many", kArray, many)},
                     {{"q", {256, 1}, 12, std::string(144, 'q')},
                      {"none", {0, 4}, 0},
                      {"x", {1, 2}, 30, gguf.number(0x3FC0, 2) + gguf.number(0xC000, 2)}})));
  CHECK(file.metadata().at("i16") == "-2");
  CHECK(file.metadata().at("f32") == "1.5");
  CHECK(file.metadata().at("nested") == "[[\"a\\\"\", \"\"]]");
  CHECK(file.metadata().at("many") == "[1000 items]");
  CHECK(file.entry("q").type == "Q4_K");
  CHECK(values_of(file, "q") == std::string(144, 'q'));
  CHECK(values_of(file, "none").empty());
  const StoredTensor x = file.read("x");
  CHECK(x.view().shape() == Shape{2, 1});
  CHECK(x.view().at(0, 0) == 1.5F);
  CHECK(x.view().at(1, 0) == -2);
}

TEST_CASE("a GGUF file that is cut anywhere is refused as cut short") {
  const Gguf gguf;
  const std::string whole =
      gguf.file({gguf.key("name", kText, gguf.text("tiny"))}, {{"x", {2}, 0, floats({1, 2})}});
  for (std::size_t size = 4; size < whole.size(); ++size) {
    CHECK_THAT(refusal_of(whole.substr(0, size)), contains("cut short"));
  }
}

TEST_CASE("a damaged GGUF file, or one beyond a limit, is refused with the cause") {
  const Gguf gguf;
  const auto with_key = [&](int type, const std::string& value) {
    return refusal_of(gguf.file({gguf.key("general.alignment", type, value)}, {}));
  };
  const auto with_tensor = [&](const GgufTensor& tensor) {
    return refusal_of(gguf.file({}, {tensor}));
  };
  const std::string huge = gguf.number(~0ULL, 8);
  CHECK_THAT(refusal_of("GGUF" + gguf.number(1, 4) + huge), contains("version 1"));
  CHECK_THAT(refusal_of("GGUF" + gguf.number(3, 4) + huge), contains("tensors; the limit is"));
  CHECK_THAT(with_key(kText, huge), contains("limit of 100000000 bytes"));
  CHECK_THAT(with_key(kArray, gguf.number(0, 4) + huge), contains("limit of 100000000 bytes"));
  CHECK_THAT(with_key(13, ""), contains("unknown type 13"));
  CHECK_THAT(with_key(kU32, gguf.number(0, 4)), contains("not a power of two"));
  std::string deep;
  for (int level = 0; level < 200; ++level) deep += gguf.number(kArray, 4) + gguf.number(1, 8);
  CHECK_THAT(with_key(kArray, deep), contains("nested more than 100"));
  CHECK_THAT(with_tensor({"x", {32}, 4}), contains("cut short"));
  CHECK_THAT(with_tensor({"x", {48}, 39}), contains("not whole MXFP4 blocks"));
  CHECK_THAT(with_tensor({"x", {1ULL << 40, 1ULL << 40}, 0}), contains("impossibly large"));
  CHECK_THAT(with_tensor({"x", std::vector<std::uint64_t>(65, 1), 0}), contains("65 dimensions"));
  CHECK_THAT(refusal_of(gguf.file({}, {{"a", {2}, 0}, {"b", {2}, 0, floats({1, 2})}})),
             contains("overlaps"));
  CHECK_THAT(refusal_of(Gguf{false, 4}.file(
                 {}, {{"a", {1}, 0, "1234"}, {"b", {1}, 0, std::string(64, 0)}})),
             contains("no multiple of the alignment"));
}

TEST_CASE("GGUF's FP4 blocks decode as worked out by hand") {
  // Byte 0 holds elements 0 and 16 of an MXFP4 block, and elements 0 and 8 of an NVFP4 one.
  const std::string mxfp4 = "\x80\xF1\x83"s + std::string(14, 0);
  std::string nvfp4 = "\x38\x40\x00\x30"s + std::string(32, 0);
  nvfp4[4] = '\x27';
  nvfp4[4 + 8 + 1] = '\x0B';
  nvfp4[35] = '\x50';
  std::vector<float> mx(32);
  mx[0] = 1, mx[16] = -12, mx[1] = 3;
  std::vector<float> nv(128);
  nv[0] = 3, nv[8] = 0.5F, nv[17] = -1.5F, nv[63] = 0.75F;
  nv[64] = 1.5F, nv[72] = 0.25F, nv[81] = -0.75F, nv[127] = 0.375F;

  const Folder folder;
  const Checkpoint model = decode_weights(
      Checkpoint(folder.write("m", Gguf().file({}, {{"a.weight", {32}, 39, mxfp4},
                                                    {"b.weight", {64, 1, 2}, 40, nvfp4 + nvfp4},
                                                    {"b.scale", {2}, 0, floats({0.5F, 0.25F})}}))));
  CHECK(model.entries().size() == 2);
  CHECK(values_of(model, "a.weight") == floats(mx));
  CHECK(values_of(model, "b.weight") == floats(nv));
}

TEST_CASE("a GGUF weight's tensor scale under another name is not taken as 1") {
  const Folder folder;
  const Checkpoint file(
      folder.write("m", Gguf().file({}, {{"up.weight", {64, 1}, 40, std::string(36, '\x22')},
                                         {"up.weight_scale_2", {1}, 0, floats({0.01F})}})));
  CHECK(decode_weights(file).entry("up.weight").type == "NVFP4");
  CHECK(findings_of(audit(file)) == std::vector<std::string>{"up tensor-scale"});
}

TEST_CASE("audit leaves GGUF's other types unchecked") {
  const Folder folder;
  const Checkpoint file(folder.write(
      "m", Gguf().file({}, {{"a.weight", {32, 1}, 39, "\x7F" + std::string(16, '\x22')},
                            {"b.weight", {32, 1}, 8, std::string(34, 'q')},
                            {"c.weight", {32, 1}, 177, std::string(34, 'q')}})));
  const AuditResult result = audit(file, {.original = decode_weights(file)});
  CHECK(result.verdict == Verdict::unchecked);
  CHECK(findings_of(result) == std::vector<std::string>{"b unknown-layout", "c unknown-layout"});
}

TEST_CASE("a GGUF tensor of an unknown type costs only itself") {
  const Folder folder;
  const Checkpoint file(
      folder.write("m", Gguf().file({}, {{"odd", {48, 2}, 137, std::string(50, 'x')},
                                         {"w", {32}, 39, "\x80" + std::string(16, 1)},
                                         {"x", {2}, 0, floats({1, 2})}})));
  CHECK(file.entry("odd").type == "UNKNOWN");
  CHECK_THAT(file.notes().at(0), contains("'odd'") && contains("137"));
  CHECK_THROWS_AS(file.read("odd"), InputError);
  CHECK(values_of(file, "x") == floats({1, 2}));
  CHECK_THAT(run(folder, "fp4lab dequantize m -o d --json -").out,
             contains("\"dropped\": [\n    \"odd\""));
  CHECK(entry_bytes(folder / "d", "x") == floats({1, 2}));
}

TEST_CASE("a split GGUF is one model, by any shard, by all of them or by its folder") {
  const Gguf gguf;
  const Folder folder;
  const auto write_shard = [&](int shard, const std::vector<GgufTensor>& tensors) {
    folder.write("s/m-0000" + std::to_string(shard + 1) + "-of-00003.gguf",
                 gguf.file({gguf.key("split.no", 2, gguf.number(shard, 2)),
                            gguf.key("split.count", 2, gguf.number(3, 2)),
                            gguf.key("split.tensors.count", 5, gguf.number(2, 4))},
                           tensors));
  };
  write_shard(0, {});
  // Every code is 1.0, under block scales of 1 and a tensor scale that lies in the next shard.
  write_shard(1, {{"up.weight", {64, 1}, 40, std::string(4, '\x38') + std::string(32, '\x22')}});
  write_shard(2, {{"up.scale", {1}, 0, floats({0.25F})}});
  for (const std::string path : {"s", "s/m-00001-of-00003.gguf", "s/m-00003-of-00003.gguf"}) {
    CHECK(values_of(decode_weights(Checkpoint(folder / path)), "up.weight") ==
          floats(std::vector(64, 0.25F)));
  }
  for (const std::string paths : {"s", "s/*.gguf"}) {
    CHECK(texts(results(folder, "fp4lab inspect " + paths), "tensor") ==
          std::vector<std::string>{"up.weight", "up.scale"});
  }
  CHECK_THAT(refusal(folder, "cp s/m-00002* renamed.gguf; fp4lab inspect renamed.gguf"),
             contains("one of 3 shards"));
  for (const std::string path : {"t", "t/m-00002-of-00003.gguf"}) {
    for (const char* lost : {"00001", "00003"}) {
      CHECK_THAT(
          refusal(folder, "rm -rf t; cp -r s t; rm t/m-"s + lost + "*; fp4lab inspect " + path),
          contains("m-"s + lost + "-of-00003.gguf' is missing"));
    }
  }
}

}  // namespace
}  // namespace fp4lab::test
