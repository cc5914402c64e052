#include "fp4lab/tensor.hpp"

#include <numeric>

#include "fp4lab/error.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/same_bits.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

TEST_CASE("Leading dimensions fold into rows, whatever the strides") {
  const std::vector<float> values = counting(24);
  CHECK(TensorView(values, {2, 3, 4}).rows() == 6);
  CHECK(TensorView(values, {2, 3, 4}).at(4, 1) == 17);
  const TensorView column_major(as_bytes(std::span(values)), DType::f32, {2, 3, 4}, {1, 2, 6});
  CHECK(column_major.at(4, 1) == 1 + 1 * 2 + 1 * 6);
  CHECK(TensorView(std::span(values).first(1), {}).size() == 1);
}

TEST_CASE("A view cannot reach outside its memory") {
  const std::vector<float> values = counting(24);
  const auto memory = as_bytes(std::span(values));
  CHECK_THROWS_WITH(TensorView(memory, DType::f32, {5, 5}), contains("outside 24 F32 values"));
  CHECK_THROWS_AS(TensorView(memory, DType::f64, {24}), InputError);
  CHECK_THROWS_AS(TensorView(memory, DType::f32, {4}, {-1}, 2), InputError);
  CHECK_THROWS_AS(TensorView(memory, DType::f32, {5}, {INT64_MAX / 2}), InputError);
  CHECK_THROWS_AS(TensorView(memory, DType::f32, {2, 2}, {1}), InputError);
  CHECK_THROWS_WITH(TensorView(memory, DType::f32, {-2, -2}), contains("negative"));
  CHECK_THROWS_WITH(TensorView(memory, DType::f32, {1LL << 32, 1LL << 32}), contains("2^48"));
  CHECK_THROWS_WITH(TensorView(values, {4, 4}), contains("24 were given"));
  CHECK_THROWS_WITH(TensorView(values, {4, 6}).at(4, 0), contains("4,0 is outside"));
}

TEST_CASE("Groups are the valid rows of each expert") {
  const std::vector<float> values = counting(24);
  const auto stacked = split_groups(TensorView(values, {3, 2, 4}), {});
  REQUIRE(stacked.size() == 3);
  CHECK(stacked[2].shape() == Shape{2, 4});
  CHECK(stacked[2].at(1, 0) == 20);

  const auto ragged = split_groups(TensorView(values, {6, 4}), {{0, 2, 2, 6, 6}, {2, 0, 3, 0}});
  REQUIRE(ragged.size() == 4);
  CHECK(ragged[1].shape() == Shape{0, 4});
  CHECK(ragged[2].shape() == Shape{3, 4});
  CHECK(ragged[2].at(0, 0) == 8);
  CHECK(quantize(ragged[3], "nvfp4").codes.empty());
}

TEST_CASE("Rows beyond a group's valid count reach no maximum") {
  std::vector<float> values = normal_values(2 * 32 * 64, 1);
  const std::span<const float> valid = std::span(values).subspan(32 * 64, 20 * 64);
  std::fill(values.begin() + 52 * 64, values.end(), 1e30F);
  const auto groups = split_groups(TensorView(values, {2, 32, 64}), {.valid_rows = {32, 20}});
  for (const Scheme& scheme :
       expand_sweep("{nvfp4,nvfp4:block=16x16,nvfp4:axis=col,fp8}").schemes) {
    CHECK_THAT(difference(quantize(groups[1], scheme), quantize({valid, {20, 64}}, scheme)),
               is_none());
  }
}

TEST_CASE("Groups that do not fit are refused") {
  const std::vector<float> values = counting(24);
  const TensorView matrix(values, {6, 4});
  CHECK_THROWS_WITH(split_groups(matrix, {}), contains("three or more axes"));
  CHECK_THROWS_WITH(split_groups(matrix, {{0, 7}}), contains("outside the tensor's 6 rows"));
  CHECK_THROWS_WITH(split_groups(matrix, {{0, 4, 2}}), contains("2 follows 4"));
  CHECK_THROWS_WITH(split_groups(matrix, {{0, 4, 6}, {4}}), contains("2 groups but 1 counts"));
  CHECK_THROWS_WITH(split_groups(matrix, {{0, 4, 6}, {4, 3}}), contains("group 1 has 2 rows"));
}

}  // namespace
}  // namespace fp4lab::test
