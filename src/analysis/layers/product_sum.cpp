#include "analysis/layers/product_sum.hpp"

#include "fp4lab/error.hpp"

namespace fp4lab::detail {

void require_same_outputs(std::size_t outputs, std::size_t of_first_part) {
  if (outputs != of_first_part) throw InputError("its parts have weights of different shapes");
}

void ProductSum::add(ReferenceOperand a, ReferenceOperand b, const Options& options) {
  const auto outputs = static_cast<std::size_t>(reference_extent(a, b).size());
  if (!has_begun_) refit(sums_, outputs);
  require_same_outputs(outputs, sums_.size());
  reference_product_into(a, b, {sums_, has_begun_}, options);
  has_begun_ = true;
}

}  // namespace fp4lab::detail
