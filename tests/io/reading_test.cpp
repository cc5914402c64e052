#include <fstream>

#include <fmt/format.h>

#include "fp4lab/error.hpp"
#include "fp4lab/files.hpp"
#include "io/fixtures.hpp"
#include "io/numbers.hpp"
#include "io/reading.hpp"
#include "support/catch.hpp"
#include "support/conformance.hpp"

namespace fp4lab::test {
namespace {

using namespace std::string_literals;

std::string one_value(const std::string& name, float value) {
  return safetensors({{name, "F32", "1", floats({value})}});
}

std::string one_entry(const std::string& fields, std::size_t bytes) {
  return safetensors_with_header(R"({"w":{)" + fields + "}}", std::string(bytes, '\0'));
}

TEST_CASE("safetensors entries keep their order, at any alignment and under any file name") {
  const Folder folder;
  const auto path = folder.write(
      "weights.npy", safetensors({{"z", "U8", "1", "\7"},
                                  {"f32", "F32", "1,2", floats({1.5F, -2})},
                                  {"bf16", "BF16", "2", bytes_of<std::uint16_t>({0x3FC0, 0xC000})},
                                  {"f16", "F16", "2", bytes_of<std::uint16_t>({0x3E00, 0xC000})},
                                  {"f64", "F64", "2", bytes_of<double>({1.5, -2})},
                                  {"empty", "F32", "0,4", ""}},
                                 R"("format":"pt")"));
  const Checkpoint file(path);
  REQUIRE(file.entries().size() == 6);
  CHECK(file.entries()[0].name == "z");
  CHECK(file.entry("f32").shape == Shape{1, 2});
  CHECK(file.metadata().at("format") == "pt");
  for (const char* name : {"f32", "bf16", "f16", "f64"})
    CHECK(values_of(path, name) == Floats{1.5F, -2});
  CHECK(values_of(path, "empty").empty());
  CHECK(entry_bytes(path, "z") == "\7");
  CHECK_THROWS_WITH(values_of(path, "z"), contains("its type is U8"));
  CHECK_THROWS_WITH(file.entry("emtpy"), contains("did you mean 'empty'"));
}

TEST_CASE("no header length is mistaken for another format's magic number") {
  const Folder folder;
  for (const std::size_t length : {0x7B, 0x7B20, 0x0280, 0x8B1F}) {  // JSON, JSON, pickle, gzip
    std::string header = R"({"weight_map":{"dtype":"F32","shape":[],"data_offsets":[0,4]}})";
    header.resize(length, ' ');
    CHECK(values_of(folder.write("f", safetensors_with_header(header, floats({3}))),
                    "weight_map") == Floats{3});
  }
}

TEST_CASE("a safetensors header that lies is refused") {
  const std::string f32 = R"("dtype":"F32",)";
  check_bytes_refused(one_entry(f32 + R"("shape":[2],"data_offsets":[0,8])", 7), "cut short");
  check_bytes_refused(one_entry(f32 + R"("shape":[2],"data_offsets":[0,8])", 9), "to no tensor");
  check_bytes_refused(one_entry(f32 + R"("shape":[1],"data_offsets":[4,8])", 8), "gap");
  check_bytes_refused(one_entry(f32 + R"("shape":[3],"data_offsets":[0,8])", 8), "needs 12 bytes");
  check_bytes_refused(one_entry(f32 + R"("shape":[2],"data_offsets":[8,0])", 8), "in that order");
  check_bytes_refused(one_entry(f32 + R"("shape":[-2],"data_offsets":[0,8])", 8), "holds -2");
  check_bytes_refused(one_entry(f32 + R"("shape":[2],"data_offsets":[0,18446744073709551615])", 8),
                      "not a whole number");
  check_bytes_refused(one_entry(f32 + R"("shape":[4294967296,4294967296],"data_offsets":[0,0])", 0),
                      "impossibly large");
  check_bytes_refused(
      one_entry(f32 + R"("shape":[4294967296,4294967296,0],"data_offsets":[0,0])", 0),
      "impossibly large");
  check_bytes_refused(one_entry(f32 + R"("shape":[2])", 8), "'data_offsets' is missing");
  check_bytes_refused(one_entry(R"("dtype":"F31","shape":[],"data_offsets":[0,4])", 4), "'F31'");
  check_bytes_refused(one_entry(R"("shape":)" + std::string(100'000, '['), 0), "nested");
  check_bytes_refused(one_entry("oops", 0), "not valid JSON");
  check_bytes_refused(bytes_of<std::uint64_t>({~0ULL}) + "{}", "the limit is");
  check_bytes_refused(safetensors({{"w", "U8", "1", "a"}, {"w", "U8", "1", "b"}}), "appears twice");
  const std::string first_byte = R"({"dtype":"U8","shape":[1],"data_offsets":[0,1]})";
  check_bytes_refused(
      safetensors_with_header(fmt::format(R"({{"a":{0},"b":{0}}})", first_byte), "x"), "overlap");
}

TEST_CASE("a file cut at any byte is refused") {
  for (const std::string& whole : {one_value("w", 1), npy("<f4", "1,", floats({1}))}) {
    for (std::size_t size = 1; size < whole.size(); ++size)
      check_bytes_refused(whole.substr(0, size), "cut short");
  }
}

TEST_CASE("what is not read is named") {
  check_bytes_refused("", "is empty");
  check_bytes_refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS");
  check_bytes_refused("\n<!DOCTYPE html><HTML>", "web page");
  check_bytes_refused("GGUF\3\0\0\0\0\0"s, "GGUF");
  check_bytes_refused("\x1f\x8b\x08 and so on", "gzip");
  check_bytes_refused(R"({"hidden_size": 768})", "not a safetensors");
  const Folder folder;
  check_refused(folder / "absent", "No such file");
  check_refused(folder.path(), "holds no");
  check_refused("/dev/null", "not a regular file");
}

TEST_CASE("every form of .npy gives the same values") {
  const Floats expected = {1, 2, 3, 4, 5, 6};
  const std::string data = floats(expected);
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }";
  const Folder folder;
  for (const std::string& bytes : {
           npy("<f4", "2, 3", data),
           npy("<f4", "2L, 3L", data),
           npy_with_header(header + " ", data, 2),
           npy_with_header(header, data, 3),
           npy("<f8", "2, 3", bytes_of<double>({1, 2, 3, 4, 5, 6})),
           npy("<V2", "2, 3", "\x80\x3f\x00\x40\x40\x40\x80\x40\xa0\x40\xc0\x40"s),
           npy(">f2", "2, 3", "\x3c\x00\x40\x00\x42\x00\x44\x00\x45\x00\x46\x00"s),
           npy_with_header(R"({"shape":(2,3),"fortran_order":True,"descr":"<f4"})",
                           floats({1, 4, 2, 5, 3, 6})),
       }) {
    const auto path = folder.write("x.NPY", bytes);
    CHECK(Checkpoint(path).entry("x").shape == Shape{2, 3});
    CHECK(values_of(path, "x") == expected);
  }
  CHECK(values_of(folder.write("x", npy("<f4", "", floats({7}))), "x") == Floats{7});
  CHECK(values_of(folder.write("x", npy("<f4", "0, 3", "")), "x").empty());
}

TEST_CASE("a .npy file without usable values is refused") {
  check_bytes_refused(npy("<c8", "1,", floats({1, 2})), "complex");
  check_bytes_refused(npy("|O", "", "pickle"), "pickled objects");
  check_bytes_refused(npy("<U3", "0,", ""), "'<U3'");
  check_bytes_refused(npy("<f4", "1,", floats({1, 2})), "needs 4 bytes, but 8");
  check_bytes_refused(npy("<f4", "-1,", ""), "whole numbers");
  check_bytes_refused(npy("<f4", "4294967296, 4294967296", ""), "impossibly large");
  check_bytes_refused(npy_with_header("{'descr': [('a', '<f4')]}", ""), "records");
  check_bytes_refused(npy_with_header("{'descr': '<f4'}", ""), "bad .npy header");
  check_bytes_refused(npy_with_header("{}", "", 4), "version 4");
}

TEST_CASE("integer entries keep their sign and byte order") {
  const Folder folder;
  const auto read = [&](const char* descr) {
    return io::read_integers(Checkpoint(folder.write("n", npy(descr, "2,", "\xff\xfe\x01\x02"))),
                             "n");
  };
  CHECK(read(">i2") == Shape{-2, 0x0102});
  CHECK(read("<u2") == Shape{0xFEFF, 0x0201});
  CHECK_THROWS_WITH(read("<f2"), contains("not a list of integers"));
}

TEST_CASE("a sharded model is read through its folder, its index or links") {
  const Folder folder;
  folder.write("blobs/1", one_value("a", 1));
  folder.write("blobs/2", one_value("b", 2));
  folder.write("model/config.json", "{}");
  folder.write("model/consolidated.safetensors", one_value("a", 9));
  std::filesystem::create_symlink("../blobs/1", folder / "model/one.safetensors");
  std::filesystem::create_symlink("../blobs/2", folder / "model/two.safetensors");
  const auto write_index = [&](const std::string& shard_of_b) {
    return folder.write("model/model.safetensors.index.json",
                        R"({"weight_map": {"a": "one.safetensors", "b": ")" + shard_of_b + "\"}}");
  };
  for (const auto& path : {write_index("two.safetensors"), folder / "model"}) {
    CHECK(values_of(path, "a") == Floats{1});
    CHECK(values_of(path, "b") == Floats{2});
  }
  check_refused(write_index("three.safetensors"), "'three.safetensors' is missing");
  check_refused(write_index("one.safetensors"), "'b' is missing from its shard");
  check_refused(write_index("../blobs/2"), "outside");
  check_refused(write_index("model.safetensors.index.json"), "itself an index");
}

TEST_CASE("a plain folder is the sum of its files") {
  const Folder folder;
  folder.write("m-00001-of-00002.safetensors", one_value("a", 1));
  folder.write("b.npy", npy("<f4", "", floats({2})));
  folder.write("README.md", "words");
  folder.write("._b.npy", "resource fork");
  check_refused(folder.path(), "'m-00002-of-00002.safetensors' is missing");
  folder.write("m-00002-of-00002.safetensors", one_value("c", 3));
  CHECK(Checkpoint(folder.path()).entries().size() == 3);
  folder.write("a.npy", npy("<f4", "", floats({4})));
  check_refused(folder.path(), "a.npy too");
}

TEST_CASE("100,000 tensors are read") {
  std::vector<RawEntry> entries;
  entries.reserve(100'000);
  for (int i = 0; i < 100'000; ++i)
    entries.push_back({fmt::format("t{}", i), "I32", "", bytes_of<int>({i})});
  const Folder folder;
  const Checkpoint file(folder.write("many", safetensors(entries)));
  CHECK(file.entries().size() == entries.size());
  CHECK(io::read_integers(file, "t76543") == Shape{76543});
}

TEST_CASE("files saved by other libraries hold the reference's values", "[conformance]") {
  const auto only_floats = [](const std::string& name) {
    const auto path = conformance_path("files/same/" + name);
    const Checkpoint file(path);
    Floats all;
    for (const Entry& entry : file.entries()) {
      if (entry.type.find('F') != std::string::npos) all = values_of(path, entry.name);
    }
    return all;
  };
  const Floats reference = only_floats("reference.safetensors");
  REQUIRE(reference.size() == 64 * 128);
  CHECK(reference[0] == -1.234375F);
  CHECK(reference[1] == 0.267578125F);
  for (const char* name : {"bf16.safetensors",
                           "f16.safetensors",
                           "f64.safetensors",
                           "sharded",
                           "f4.npy",
                           "f2.npy",
                           "f8.npy",
                           "big-endian.npy",
                           "fortran.npy",
                           "header-v2.npy",
                           "ml-dtypes-bfloat16.npy",
                           "shape-2x32x128.npy",
                           "UPPER.NPY",
                           "données couche 1 (été).safetensors",
                           "stored.npz",
                           "compressed.npz",
                           "tensor.pt",
                           "parameter.pt",
                           "state-dict.pth",
                           "nested.pt",
                           "transposed-view.pt",
                           "offset-view.pt",
                           "savetxt.txt",
                           "savetxt.csv"}) {
    INFO(name);
    CHECK(only_floats(name) == reference);
  }
  CHECK(values_of(conformance_path("files/refuse/whole-module.pt"), "weight") == reference);
}

TEST_CASE("damaged files from elsewhere are refused with their cause", "[conformance]") {
  const auto path = [](const std::string& name) {
    return conformance_path("files/refuse/" + name);
  };
  check_refused(path("truncated.safetensors"), "cut short");
  check_refused(path("lfs-pointer.safetensors"), "Git LFS pointer");
  check_refused(path("html-page.safetensors"), "web page");
  check_refused(path("empty.npy"), "is empty");
  check_refused(path("complex.npy"), "complex");
  check_refused(path("object.npy"), "pickled objects");
  check_refused(path("missing-shard"), "model-00002-of-00002.safetensors");
  check_refused(path("truncated.pt"), "cut short");
}

TEST_CASE("more entries can be held at once than a process has mappings") {
  constexpr std::int64_t kEntries = 70'000;
  constexpr std::int64_t kBytes = 20'000;  // smaller entries are copied
  std::string header;
  for (std::int64_t i = 0; i < kEntries; ++i) {
    header += fmt::format(R"({}"{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}})",
                          i == 0 ? '{' : ',', i, kBytes, i * kBytes, (i + 1) * kBytes);
  }
  const Folder folder;
  const auto path = folder.write("many", safetensors_with_header(header + "}", ""));
  // All but the last byte is a hole, which takes no room.
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + kEntries * kBytes - 1);
  std::ofstream(path, std::ios::app) << 'z';
  const Checkpoint file(path);
  std::vector<StoredTensor> held;
  for (const Entry& entry : file.entries()) held.push_back(file.read(entry.name));
  REQUIRE(std::ssize(held) == kEntries);
  CHECK(held[kEntries - 2].bytes().back() == std::byte{0});
  CHECK(held[kEntries - 1].bytes().back() == std::byte{'z'});
}

TEST_CASE("a small entry of a file that has shrunk is refused") {
  const Folder folder;
  const auto path = folder.write("one", safetensors({{"x", "F32", "2", floats({1, 2})}}));
  const Checkpoint file(path);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  CHECK_THROWS_WITH(file.read("x"), contains("has shrunk"));
}

}  // namespace
}  // namespace fp4lab::test
