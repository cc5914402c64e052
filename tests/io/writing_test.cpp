#include "fp4lab/error.hpp"
#include "fp4lab/files.hpp"
#include "io/fixtures.hpp"
#include "io/output_file.hpp"
#include "io/safetensors_writer.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {
namespace {

using Names = std::vector<std::string>;
using Bytes = Buffer<std::uint8_t>;

QuantizedTensor small_nvfp4() {
  return {.scheme = "nvfp4",
          .shape = {2, 3},
          .dtype = DType::bf16,
          .codes = {0x21, 0x03, 0x54, 0x06},
          .scales = {0x38, 0x40},
          .tensor_scale = {0.5F},
          .amax = {1344}};
}

TEST_CASE("an output takes its name only when it is committed") {
  const Folder folder;
  const auto path = folder.write("out", "old");
  {
    io::OutputFile abandoned(path, io::Content::our_report, true);
    abandoned.append("half");
  }
  CHECK(folder.names() == Names{"out"});
  io::OutputFile file(path, io::Content::our_report, true);
  file.append("new");
  CHECK(folder.read("out") == "old");
  file.commit();
  CHECK(folder.read("out") == "new");
  CHECK(folder.names() == Names{"out"});
}

TEST_CASE("an output that cannot be written says why") {
  const Folder folder;
  const auto open = [](const std::filesystem::path& path) {
    const io::OutputFile file(path, io::Content::our_report, false);
  };
  CHECK_THROWS_AS(open(folder.path()), OutputError);
  CHECK_THROWS_WITH(open(folder / "absent/out"), contains("absent/out") && contains("No such"));
  CHECK_THROWS_WITH(open(folder / std::string(300, 'x')), contains("too long"));
}

TEST_CASE("the writer aligns every entry, and copies column-major ones in row-major order") {
  const Folder folder;
  const Checkpoint source(folder.write(
      "m.npy", npy_with_header("{'descr':'|u1','fortran_order':True,'shape':(2,3)}", "adbecf")));
  io::SafetensorsWriter writer({folder / "out", "test"}, {{source.entry("m"), {"x", "F32", {}}}});
  writer.copy(source, "m");
  CHECK_THROWS_WITH(writer.commit(), contains("'x' was never written"));
  const float value = 2;
  writer.write("x", std::as_bytes(std::span(&value, 1)));
  writer.commit();
  const std::string header = R"({"__metadata__": {"fp4lab.written_by": "test"}, )"
                             R"("m": {"dtype": "U8", "shape": [2, 3], "data_offsets": [4, 10]}, )"
                             R"("x": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]}})";
  CHECK(folder.read("out") == safetensors_with_header(header + std::string(-header.size() % 8, ' '),
                                                      floats({2}) + "abcdef"));
}

TEST_CASE("a saved tensor has the documented entries, and loads back") {
  const Folder folder;
  const QuantizedTensor saved = small_nvfp4();
  save_quantized(folder / "q", {{"w", saved}});
  const Checkpoint file(folder / "q");
  CHECK(file.entry("w.codes").shape == Shape{2, 2});
  CHECK(file.entry("w.scales").shape == Shape{2, 1});
  CHECK(entry_bytes(folder / "q", "w.codes") == "\x21\x03\x54\x06");
  CHECK(entry_bytes(folder / "q", "w.amax") == floats({1344}));
  CHECK(file.metadata().at("fp4lab.version") == "1");
  CHECK(file.metadata().at("fp4lab.tensor.w") ==
        R"({"scheme": "nvfp4", "shape": [2, 3], "dtype": "BF16", "scale_layout": "linear"})");
  CHECK(quantized_names(file) == Names{"w"});

  const QuantizedTensor loaded = load_quantized(file, "w");
  CHECK(loaded.scheme == saved.scheme);
  CHECK(loaded.shape == saved.shape);
  CHECK(loaded.dtype == saved.dtype);
  CHECK(loaded.codes == saved.codes);
  CHECK(loaded.scales == saved.scales);
  CHECK(loaded.tensor_scale == saved.tensor_scale);
  CHECK(loaded.amax == saved.amax);
  CHECK_THROWS_WITH(load_quantized(file, "w", {.scheme = "mxfp4"}),
                    contains("is nvfp4, not mxfp4"));
}

TEST_CASE("a tensor built by hand is checked, and gets the tensor scale 1") {
  const Folder folder;
  QuantizedTensor tensor = small_nvfp4();
  tensor.tensor_scale.clear();
  tensor.amax.clear();
  save_quantized(folder / "q", {{"w", tensor}});
  CHECK(entry_bytes(folder / "q", "w.tensor_scale") == floats({1}));
  CHECK_FALSE(Checkpoint(folder / "q").contains("w.amax"));
  tensor.codes.pop_back();
  CHECK_THROWS_AS(save_quantized(folder / "bad", {{"w", tensor}}), InputError);
  CHECK(folder.names() == Names{"q"});
}

TEST_CASE("a dump is read by what the caller says of it") {
  const Folder folder;
  const auto dump = [&](const RawEntry& codes, const RawEntry& scales) {
    return Checkpoint(folder.write("dump", safetensors({codes, scales})));
  };
  const RawEntry scales = {"w.scales", "F8_E4M3", "2", "\x38\x40"};
  const Checkpoint file = dump({"w.codes", "U8", "2,2", "abcd"}, scales);
  CHECK_THROWS_WITH(load_quantized(file, "w"), contains("does not say its scheme"));
  const QuantizedTensor tensor = load_quantized(file, "w", {.scheme = "nvfp4"});
  CHECK(tensor.shape == Shape{2, 4});
  CHECK(tensor.scales == Bytes{0x38, 0x40});
  CHECK(tensor.tensor_scale.empty());
  CHECK(load_quantized(file, "w", {.scheme = "nvfp4:axis=col"}).shape == Shape{4, 2});
  CHECK(load_quantized(file, "w", {.scheme = "nvfp4", .shape = Shape{2, 3}}).shape == Shape{2, 3});
  CHECK_THROWS_WITH(load_quantized(file, "w", {"nvfp4", ScaleLayout::swizzled_128x4}),
                    contains("512 bytes in the 128x4 layout"));
  CHECK_THROWS_WITH(load_quantized(file, "w", {.scheme = "nvfp4", .shape = Shape{2, 8}}),
                    contains("need 2x4 U8"));
  CHECK(load_quantized(dump({"w.codes", "F4", "2,4", "abcd"}, scales), "w", {.scheme = "nvfp4"})
            .shape == Shape{2, 4});
}

TEST_CASE("a later format version, bad metadata and lost parts are refused") {
  const Folder folder;
  const auto load = [&](const std::string& version, const std::string& scheme) {
    const std::string metadata =
        R"("fp4lab.version":")" + version + R"(","fp4lab.tensor.w":"{\"scheme\":\")" + scheme +
        R"(\",\"shape\":[2],\"dtype\":\"F32\",\"scale_layout\":\"linear\"}")";
    return load_quantized(Checkpoint(folder.write("q", safetensors({{"w.codes", "U8", "1,1", "a"},
                                                                    {"w.scales", "U8", "1,1", "b"}},
                                                                   metadata))),
                          "w");
  };
  CHECK(load("1", "mxfp4").codes == Bytes{'a'});
  CHECK_THROWS_WITH(load("2", "mxfp4"), contains("format version 2") && contains("newer fp4lab"));
  CHECK_THROWS_WITH(load("1", "mxfp5"), contains("bad metadata"));
  CHECK_THROWS_WITH(load("1", "nvfp4"), contains("'w.tensor_scale' is missing"));
}

TEST_CASE(
    "a file that we did not write is replaced only by force, even if it appears in mid-work") {
  const Folder folder;
  const std::string theirs = safetensors({{"w", "F32", "1", floats({1})}},
                                         R"("fp4lab.written_by":"quantize","fp4lab.version":"1")");
  const auto path = folder.write("q", theirs);
  CHECK_THROWS_AS(save_quantized(path, {{"w", small_nvfp4()}}), OutputError);
  CHECK(folder.read("q") == theirs);
  save_quantized(path, {{"w", small_nvfp4()}}, {.force = true});
  save_quantized(path, {{"v", small_nvfp4()}});
  CHECK(quantized_names(Checkpoint(path)) == Names{"v"});

  io::OutputFile late(folder / "late", io::Content::our_report, false);
  folder.write("late", "theirs");
  CHECK_THROWS_AS(late.commit(), OutputError);
  CHECK(folder.read("late") == "theirs");
}

TEST_CASE("a dump's tensor scale under another name is not taken as 1") {
  const Folder folder;
  const auto load = [&](const RawEntry& extra, const LoadSettings& settings) {
    const std::string bytes = safetensors(
        {{"w.codes", "U8", "1,8", "abcdefgh"}, {"w.scales", "U8", "1,1", "\x7e"}, extra});
    return load_quantized(Checkpoint(folder.write("dump", bytes)), "w", settings).tensor_scale;
  };
  for (const std::string name : {"w.scale_2", "w_global_scale", "w.s2", "tensor_scale", "alpha"}) {
    const RawEntry stray = {name, "F32", "", floats({0.25F})};
    CHECK_THROWS_WITH(load(stray, {"nvfp4"}), contains("'" + name + "' looks like one"));
    CHECK(load(stray, {.scheme = "nvfp4", .tensor_scale = 0.5F}) == std::vector{0.5F});
    CHECK(load(stray, {"nvfp4:global=none"}).empty());
  }
  CHECK(load({"bias", "F32", "2", floats({1, 2})}, {"nvfp4"}).empty());
}

TEST_CASE("flat scales that fit the 128x4 order too need their layout") {
  const Folder folder;
  const Checkpoint dump(
      folder.write("dump", safetensors({{"w.codes", "U8", "128,32", std::string(4096, 'a')},
                                        {"w.scales", "U8", "512", std::string(512, 'b')}})));
  CHECK_THROWS_WITH(load_quantized(dump, "w", {"nvfp4"}), contains("fits both"));
  CHECK(load_quantized(dump, "w", {"nvfp4", ScaleLayout::linear}).scales.size() == 512);
}

}  // namespace
}  // namespace fp4lab::test
