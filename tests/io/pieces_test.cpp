#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "cpu/quantize/dequantize.hpp"
#include "cpu/quantize/reference.hpp"
#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "fp4lab/weights.hpp"
#include "io/dequantized_reader.hpp"
#include "io/fixtures.hpp"
#include "io/piece_writer.hpp"
#include "support/catch.hpp"
#include "support/draws.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"
#include "support/targets.hpp"

namespace fp4lab::test {
namespace {

using detail::Index;

Checkpoint saved_with_axis(const Folder& folder, const QuantizedTensor& tensor,
                           std::optional<int> axis) {
  io::FilePlan plan;
  io::plan_quantized(plan, "w", tensor, axis);
  io::SafetensorsWriter writer({folder / "q", "quantize"}, plan);
  io::write_quantized(writer, "w", tensor);
  writer.commit();
  return Checkpoint(folder / "q");
}

TEST_CASE("any window of a tensor decodes as the whole does, on every target") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const Scheme scheme = seed % 5 == 0 ? draw_extended_scheme(random) : draw_scheme(random);
    const DrawnTensor drawn = draw_tensor(random, 5000);
    const QuantizedTensor tensor = quantize(drawn.view(), scheme);
    const Buffer<float> whole = dequantize(tensor);
    if (whole.empty()) continue;
    const detail::Extent size = detail::folded(tensor.shape);
    const auto below = [&](Index end) { return static_cast<Index>(random() % end); };
    detail::Rect rect = {below(size.rows), below(size.cols)};
    rect.rows = 1 + below(size.rows - rect.row);
    rect.cols = 1 + below(size.cols - rect.col);
    std::vector<float> expected;
    for (Index row = rect.row; row < rect.row_end(); ++row)
      std::copy_n(&whole[row * size.cols + rect.col], rect.cols, std::back_inserter(expected));
    const bool by_columns = seed % 2 == 0;
    if (by_columns) expected = transposed(expected, rect.rows, rect.cols);
    const detail::Plan plan = detail::make_plan(scheme, tensor.shape, DType::f32);
    for_each_target([&](const std::string& target) {
      CAPTURE(seed, scheme.name(), target);
      std::vector<float> found(expected.size(), 77);
      detail::dequantize_window(plan, tensor.view(), {rect, by_columns, found});
      CHECK_THAT(difference(found, expected), is_none());
    });
  }
}

TEST_CASE("every 4-bit code decodes as the scalar definition says") {
  for (const Scheme scheme :
       {"nvfp4", "mxfp4:dialect=ggml", "nvfp4:element=int4,block=8", "nvfp4:element=e3m0,axis=col",
        "mxfp4:axis=col", "nvfp4:axis=col,block=16x16", "nvfp4:element=e1m2,block=4"}) {
    QuantizedTensor tensor = quantize({uneven_values(32 * 64, 1), {32, 64}}, scheme);
    for (std::size_t i = 0; i < tensor.codes.size(); ++i)
      tensor.codes[i] = static_cast<std::uint8_t>(i);
    const detail::Plan plan = detail::make_plan(scheme, tensor.shape, DType::f32);
    std::vector<float> expected;
    for (Index i = 0; i < plan.values.size(); ++i) {
      const detail::Rect at = plan.reoriented({i / 64, i % 64});
      expected.push_back(detail::reference::decode_value(plan, tensor.view(), at.row, at.col));
    }
    for_each_target([&](const std::string& target) {
      CAPTURE(scheme.name(), target);
      CHECK_THAT(difference(dequantize(tensor), expected), is_none());
    });
  }
}

TEST_CASE("a tensor of many pieces gets its order of axes back") {
  struct Case {
    Shape shape;  // outer, inner, last
    std::optional<int> axis;
  };
  for (const auto& [shape, axis] :
       {Case{{1, 300, 1000}, {}}, Case{{1, 2, 140'001}, {}}, Case{{3, 1104, 160}, 1},
        Case{{300, 1, 500}, 1}, Case{{4000, 3, 7}, 1}, Case{{1, 2'100'000, 1}, 1}}) {
    const auto [outer, inner, last] = std::tuple(shape[0], shape[1], shape[2]);
    const std::vector<float> values(normal_values(outer * inner * last, 2));
    for (const Scheme scheme : {"nvfp4", "mxfp8:axis=col,rht=32"}) {
      CAPTURE(shape, scheme.name());
      const QuantizedTensor tensor = quantize({values, shape}, scheme);
      const Buffer<float> whole = dequantize(tensor);
      std::vector<float> expected(whole.begin(), whole.end());
      for (Index first = 0; axis && first < std::ssize(whole); first += inner * last) {
        std::ranges::copy(transposed(std::span(whole).subspan(first, inner * last), inner, last),
                          expected.begin() + first);
      }
      const Folder folder;
      const Checkpoint file = saved_with_axis(folder, tensor, axis);
      const detail::TileGrid pieces = io::DequantizedReader(file, "w", {tensor, axis}, {}).pieces();
      if (!scheme.spec().transposed) CHECK(pieces.count() > 1);
      CHECK(pieces.tile.size() <= 1 << 21);
      const DequantizedTensor found = load_dequantized(file, "w", {}, {.threads = 2});
      CHECK(found.shape == (axis ? Shape{outer, last, inner} : shape));
      CHECK_THAT(difference(found.values, expected), is_none());
    }
  }
}

TEST_CASE("a device's values come in the same order") {
  const QuantizedTensor tensor = quantize({normal_values(2 * 5 * 32, 3), {2, 5, 32}}, "nvfp4");
  for (const std::optional<int> axis : {std::optional<int>(), std::optional(1)}) {
    const Folder folder;
    const Checkpoint file = saved_with_axis(folder, tensor, axis);
    CHECK_THAT(difference(load_dequantized(file, "w", {}, {.device = Device("cuda-sim")}).values,
                          load_dequantized(file, "w").values),
               is_none());
  }
}

TEST_CASE("an entry's parts may come in any order, but all must come") {
  const Folder folder;
  io::SafetensorsWriter writer({folder / "out", "test"}, {{{"x", "U8", {5}}}});
  const auto bytes = [](std::string_view text) { return std::as_bytes(std::span(text)); };
  writer.append("x", bytes("a"));
  const auto write = writer.append_in_parts("x", 4).write;
  write(2, bytes("de"));
  CHECK_THROWS_AS(write(3, bytes("ef")), OutputError);
  CHECK_THROWS_WITH(writer.commit(), contains("never written"));
  CHECK(!std::filesystem::exists(folder / "out"));
  write(0, bytes("bc"));
  writer.commit();
  CHECK(entry_bytes(folder / "out", "x") == "abcde");
}

TEST_CASE("pieces reach their places, and neighbours meet on round offsets of the file") {
  const std::vector<float> values = normal_values(200'000, 6);
  std::vector<float> found(values.size());
  std::vector<Index> ends;
  const auto keep = [&](Index offset, std::span<const std::byte> part) {
    std::ranges::copy(part, std::as_writable_bytes(std::span(found)).begin() + offset);
    if (!part.empty()) ends.push_back(808 + offset + std::ssize(part));
  };
  const io::SafetensorsWriter::Parts parts = {808, keep};
  io::PieceWriter writer(parts);
  for (const std::pair<Index, Index> piece : {std::pair(100'000, 70'001),
                                              {170'001, 3},
                                              {170'004, 29'996},
                                              {0, 5},
                                              {5, 20'000},
                                              {20'005, 79'995}}) {
    writer.write(piece.first, piece.second, [&](std::span<float> room) {
      std::copy_n(&values[piece.first], room.size(), room.begin());
    });
  }
  writer.flush();
  CHECK_THAT(difference(found, values), is_none());
  // All but the ends of the two runs.
  CHECK(std::ranges::count_if(ends, [](Index end) { return end % 65536 != 0; }) == 2);
}

TEST_CASE("of several items that fail, the first is named, even if it fails last") {
  std::atomic<bool> later_has_failed = false;
  const auto work = [&](Index item) {
    if (item == 0) return;
    for (int wait = 0; item == 1 && wait < 200 && !later_has_failed; ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (item == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    later_has_failed = true;
    throw InputError("item " + std::to_string(item));
  };
  const Options options = {.threads = 3};
  CHECK_THROWS_WITH(detail::Executor(options).for_each(8, 1 << 20, work), "item 1");
}

}  // namespace
}  // namespace fp4lab::test
