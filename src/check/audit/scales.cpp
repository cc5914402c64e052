#include "check/audit/scales.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "numeric/format.hpp"
#include "tensor/access.hpp"
#include "text/numbers.hpp"

namespace fp4lab::auditing {
namespace {

using Tally = ScaleCensus::Tally;

/// A small matrix has a few blocks near its maximum by chance.
constexpr Index kFewestSaturated = 8;

Index earlier(Index a, Index b) {
  return a < 0 || b < 0 ? std::max(a, b) : std::min(a, b);
}

void add(Tally& sum, const Tally& part) {
  sum.blocks += part.blocks;
  sum.with_values += part.with_values;
  sum.first = earlier(sum.first, part.first);
  sum.first_with_values = earlier(sum.first_with_values, part.first_with_values);
}

void count_slab(const QuantizedTensor& slab, Index first_block, ScaleCensus& census) {
  constexpr std::uint64_t kMagnitudes = 0x7777'7777'7777'7777;
  const Index block_bytes = io::block_size(census.format) / 2;
  for (Index block = 0; block < std::ssize(slab.scales); ++block) {
    std::uint64_t codes = 0;
    for (Index at = 0; at < block_bytes; at += sizeof codes) {
      codes |= detail::read_unaligned<std::uint64_t>(&slab.codes[block * block_bytes + at]);
    }
    const Index place = first_block + block;
    const bool has_values = (codes & kMagnitudes) != 0;
    add(census.by_byte[slab.scales[block]],
        {1, has_values ? 1 : 0, place, has_values ? place : -1});
  }
}

template <class Wanted>
Tally tally_of(const ScaleCensus& census, const Wanted& wanted) {
  Tally sum;
  for (std::uint32_t byte = 0; byte < census.by_byte.size(); ++byte) {
    if (wanted(byte, numeric::decode(io::scale_format(census.format), byte))) {
      add(sum, census.by_byte[byte]);
    }
  }
  return sum;
}

}  // namespace

ScaleCensus& ScaleCensus::operator+=(const ScaleCensus& other) {
  for (std::size_t byte = 0; byte < by_byte.size(); ++byte) add(by_byte[byte], other.by_byte[byte]);
  return *this;
}

Index ScaleCensus::blocks() const {
  return tally_of(*this, [](std::uint32_t /*byte*/, float /*scale*/) { return true; }).blocks;
}

Index ScaleCensus::saturated() const {
  return by_byte[numeric::max_code(io::scale_format(format))].blocks;
}

float ScaleCensus::largest_scale() const {
  for (std::uint32_t byte = numeric::max_code(io::scale_format(format)); byte > 0; --byte) {
    if (by_byte[byte].with_values > 0) return numeric::decode(io::scale_format(format), byte);
  }
  return 0;
}

ScaleCensus count_scales(const io::PackedReader& reader, io::RowRange matrix,
                         const detail::Job& job) {
  const std::vector<io::RowRange> slabs = reader.slabs(matrix);
  ScaleCensus census = {reader.weight().format};
  const Index row_blocks = reader.cols() / io::block_size(census.format);
  std::mutex mutex;
  job.run(std::ssize(slabs), slabs[0].count * reader.cols(), [&](detail::Items& items) {
    ScaleCensus own = {reader.weight().format};
    for (Index i = items.take(); i >= 0; i = items.take()) {
      count_slab(reader.read(slabs[i]), slabs[i].first * row_blocks, own);
    }
    const std::scoped_lock lock(mutex);
    census += own;
  });
  return census;
}

std::vector<Finding> unusable_scales(const ScaleCensus& census, Index cols) {
  const auto evidence = [&](Index count, std::string_view state, Index first) {
    const Index value = first * io::block_size(census.format);
    return fmt::format("The scale {} in {} of {}, first at row {}, column {}.", state,
                       text::with_commas(count), text::counted(census.blocks(), "block"),
                       value / cols, value % cols);
  };
  std::vector<Finding> findings;
  const Tally nan = tally_of(census, [](auto /*byte*/, float scale) { return std::isnan(scale); });
  if (nan.blocks > 0) {
    findings.push_back(
        {"non-finite", evidence(nan.blocks, "is NaN", nan.first),
         nan.with_values == 0
             ? "Their codes are all zero, so the quantizer may have divided by a zero maximum."
             : "Look for NaN in the original, or for a cast of the scales that does not "
               "saturate."});
  }
  const Tally negative = tally_of(census, [](auto /*byte*/, float scale) { return scale < 0; });
  if (negative.blocks > 0) {
    findings.push_back({"wrong-format", evidence(negative.blocks, "is negative", negative.first),
                        "Tensor cores ignore a scale's sign, and software decoders do not. These "
                        "bytes may be E8M0, or not scales at all."});
  }
  // E8M0 has no zero, and its byte 0 stands for one.
  const Tally zero =
      tally_of(census, [](auto byte, float scale) { return byte == 0 || scale == 0; });
  if (zero.with_values > 0) {
    const bool all = zero.blocks == census.blocks();
    findings.push_back(
        {all ? "unwritten" : "scale-underflow",
         evidence(zero.with_values, "is zero over codes that are not", zero.first_with_values),
         all ? "The scales were never written, or the tensor scale is far too large."
             : "Those weights are lost. Keep scales above zero, or lower the tensor scale."});
  }
  return findings;
}

std::optional<Finding> saturation(const ScaleCensus& census, double max_share) {
  const Index count = census.saturated();
  const double share = static_cast<double>(count) / static_cast<double>(census.blocks());
  const std::string evidence =
      fmt::format("{} of {} ({})", text::with_commas(count),
                  text::counted(census.blocks(), "block scale"), text::percent(share));
  if (census.format == io::PackedFormat::mxfp4) {
    if (count == 0) return std::nullopt;
    return Finding{"overflow", evidence + " are 2^127, under which a code overflows FP32.",
                   "Look for infinities in the original."};
  }
  // Evenly spread values, as in an untrained layer, fill the top two scales about equally.
  const Index next_below = census.by_byte[numeric::max_code(numeric::kE4M3) - 1].blocks;
  if (!(share > max_share) || count < kFewestSaturated || count <= 2 * next_below) {
    return std::nullopt;
  }
  return Finding{
      "overflow",
      fmt::format("{} are saturated at 448; the limit is {}.", evidence, text::percent(max_share)),
      "The tensor scale is too small, so large weights are clipped. Take it from the "
      "largest weight of all the layers that share it."};
}

}  // namespace fp4lab::auditing
