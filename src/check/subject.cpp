#include "check/subject.hpp"

#include "quantize/maxima.hpp"
#include "quantize/tile_loader.hpp"

namespace fp4lab::checking {
namespace {

/// The values of the transpose, in the shape of the original.
OwnedTensor column_major(const TensorView& input, const detail::Job& job) {
  constexpr Index kSide = 64;
  OwnedTensor result(input.dtype(), input.shape());
  const detail::Plan plan = detail::make_plan("bf16:axis=col", input.shape(), input.dtype());
  const Extent size = plan.stored;
  job.run(ceil_div(size.rows, kSide), kSide * size.cols, [&](detail::Items& strips) {
    detail::TileLoader loader(input, plan, false);
    for (Index strip = strips.take(); strip >= 0; strip = strips.take()) {
      for (Index col = 0, row = strip * kSide; col < size.cols; col += kSide) {
        const detail::Tile tile = detail::single_block_tile(
            {row, col, std::min(kSide, size.rows - row), std::min(kSide, size.cols - col)});
        loader.load(tile, {});
        for (Index i = 0; i < tile.rect.rows; ++i) {
          for (Index j = 0; j < tile.rect.cols; ++j) {
            result.set((row + i) * size.cols + col + j, loader.values()[i * tile.pitch + j]);
          }
        }
      }
    }
  });
  return result;
}

}  // namespace

Subject::Subject(const TensorView& input, const Dump& dump, const CheckSettings& settings,
                 const detail::Job& job)
    : given_(input), dump_(dump), settings_(settings), job_(job) {
  if (settings.fusion == Fusion::none) views_.emplace(View::as_given, input);
}

OwnedTensor Subject::make_view(View view) const {
  if (view == View::column_major) return column_major(views_.at(View::as_given), job_);
  const bool interleaved = settings_.fusion == Fusion::silu_mul_interleaved;
  return silu_mul(given_, interleaved != (view == View::other_pairing),
                  view == View::swapped_halves, job_);
}

const TensorView& Subject::input(View view) {
  if (!views_.contains(view)) {
    views_.emplace(view, made_.emplace(view, make_view(view)).first->second.view());
  }
  return views_.at(view);
}

const std::vector<float>& Subject::maxima(View view, const detail::Plan& plan, Extent block) {
  const bool whole = block == plan.stored;
  const bool turned = plan.spec().transposed && !(whole && plan.transform.size == 0);
  std::vector<float>& found = maxima_[{view, turned, plan.transform.size, plan.transform.minus[0],
                                       whole ? 0 : block.rows, whole ? 0 : block.cols}];
  if (found.empty()) {
    found = whole ? std::vector{detail::find_tensor_amax(input(view), plan, job_)}
                  : detail::find_maxima(input(view), plan, block, job_);
  }
  return found;
}

bool Subject::has_lone_nibbles() {
  if (!lone_nibbles_) {
    std::byte seen{};
    for (const std::byte byte : dump_.codes.bytes) seen |= byte;
    lone_nibbles_ = seen < std::byte{16};
  }
  return *lone_nibbles_;
}

}  // namespace fp4lab::checking
