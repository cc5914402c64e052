#include "cli/gemm_inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/flags.hpp"
#include "cli/groups.hpp"
#include "cli/inputs.hpp"
#include "cli/schemes.hpp"
#include "cli/terminal.hpp"
#include "fp4lab/quantize.hpp"
#include "io/context.hpp"
#include "io/quantized_format.hpp"
#include "recipe/quantized_groups.hpp"
#include "scheme/spec.hpp"

namespace fp4lab::cli {
namespace {

constexpr Flag kAnyScheme = scheme_flag("", Occurs::optional);

/// How to cut an entry of this shape into groups; nothing leaves it whole.
using Cut = std::function<std::optional<Groups>(const Shape&)>;

class GemmReader {
 public:
  GemmReader(const Checkpoint& checkpoint, const Arguments& arguments)
      : checkpoint_(checkpoint),
        arguments_(arguments),
        groups_(read_groups(arguments, checkpoint)) {}

  GemmInputs read() && {
    inputs_.grouped = groups_ || is_split("a", "") || is_split("a", io::kCodesSuffix);
    inputs_.a = operand("a", kAScheme, [this](const Shape& shape) {
      whole_a_ = shape;
      return groups_;
    });
    // Experts' weights are stacked, but in Wgrad both operands have a row for each token.
    const bool sums_rows = inputs_.a.quantized.front().scheme.spec().transposed;
    inputs_.b = operand("b", kBScheme, [&](const Shape& shape) -> std::optional<Groups> {
      if (sums_rows) return groups_;
      if (shape.size() > 2 && !inputs_.grouped) {
        throw InputError("it has over two axes; give --groups for a product of several groups");
      }
      return stacked_if(inputs_.grouped);
    });
    const std::size_t count = inputs_.a.quantized.size();
    require_count("b", inputs_.b.quantized.size());
    note_rows_left_out();

    const auto c = floats("c", [&](const Shape&) {
      return sums_rows || !groups_ ? stacked_if(inputs_.grouped) : groups_;
    });
    const auto bias = floats("bias", [&](const Shape& shape) { return one_row_each(shape); });
    if (!c.empty()) require_count("c", c.size());
    if (bias.size() > 1 || is_split("bias", "")) require_count("bias", bias.size());
    const std::vector<float> alphas = read_alphas();
    inputs_.epilogues.resize(count);
    for (std::size_t g = 0; g < count; ++g) {
      if (!c.empty()) inputs_.epilogues[g].c = c[g];
      if (!bias.empty()) inputs_.epilogues[g].bias = bias[std::min(g, bias.size() - 1)];
      if (!alphas.empty()) inputs_.epilogues[g].alpha = alphas[std::min(g, alphas.size() - 1)];
    }
    note_unused_entries();
    return std::move(inputs_);
  }

 private:
  static std::optional<Groups> stacked_if(bool wanted) {
    return wanted ? std::optional(Groups{}) : std::nullopt;
  }

  [[nodiscard]] std::optional<Groups> one_row_each(const Shape& shape) const {
    if (!inputs_.grouped || shape.size() != 2) return std::nullopt;
    if (shape[0] != 1) require_count("bias", shape[0]);
    Groups rows;
    for (std::int64_t row = 0; row <= shape[0]; ++row) rows.offsets.push_back(row);
    return rows;
  }

  void require_count(std::string_view name, std::size_t count) const {
    if (count == inputs_.a.quantized.size()) return;
    throw InputError(
        fmt::format("a and {0} must have as many groups, but a has {1} and {0} has {2}", name,
                    inputs_.a.quantized.size(), count));
  }

  std::vector<float> read_alphas() {
    std::vector<float> alphas;
    for (const TensorView& view : floats("alpha", [](const Shape&) { return std::nullopt; })) {
      for (std::int64_t i = 0; i < view.size(); ++i) {
        alphas.push_back(view.at(i / view.cols(), i % view.cols()));
      }
    }
    if (alphas.size() > 1 || is_split("alpha", "")) require_count("alpha", alphas.size());
    return alphas;
  }

  void note_rows_left_out() const {
    if (!groups_ || !whole_a_) return;
    if (const auto note = rows_left_out(*groups_, *whole_a_, "a")) print_note(*note);
  }

  void note_unused_entries() const {
    std::vector<std::string> used = {"a", "b", "c", "d", "bias", "alpha"};
    for (const Flag& flag : {kGroups, kValidRows}) {
      if (arguments_.has(flag)) used.push_back(list_name(*arguments_.one(flag)));
    }
    std::vector<std::string> notes;
    for (const Entry& entry : checkpoint_.entries()) {
      const std::string stem = entry.name.substr(0, entry.name.find_first_of(".["));
      if (std::ranges::count(used, stem) + std::ranges::count(used, entry.name) > 0) continue;
      notes.push_back(fmt::format("'{}' has no part in the product", entry.name));
    }
    print_notes(notes, "entries have none");
  }

  /// Whether the file has NAME[0], NAME[1] and so on in place of NAME.
  [[nodiscard]] bool is_split(const std::string& name, const char* suffix) const {
    return !checkpoint_.contains(name + suffix) && checkpoint_.contains(name + "[0]" + suffix);
  }

  /// Reads NAME or every NAME[g] with `load`, and cuts the first with `split`.
  template <class Load, class Split>
  auto pieces(const std::string& name, const char* suffix, const Load& load, const Split& split) {
    std::vector<decltype(load(name))> found;
    if (checkpoint_.contains(name + suffix)) {
      const auto whole = load(name);
      return io::with_context(io::tensor_context(checkpoint_.path().string(), name),
                              [&] { return split(whole); });
    }
    for (std::string piece = name + "[0]"; checkpoint_.contains(piece + suffix);
         piece = fmt::format("{}[{}]", name, found.size())) {
      found.push_back(load(piece));
    }
    const auto is_piece = [&](const Entry& entry) {
      return entry.name.starts_with(name + '[') && entry.name.ends_with(std::string("]") + suffix);
    };
    if (std::ranges::count_if(checkpoint_.entries(), is_piece) > std::ssize(found)) {
      throw InputError(fmt::format("{}: '{}[{}]{}' is missing, though later groups are there",
                                   checkpoint_.path().string(), name, found.size(), suffix));
    }
    return found;
  }

  std::vector<TensorView> floats(const std::string& name, const Cut& cut) {
    if (name != "a" && name != "b") require_floats(checkpoint_, name);
    const auto load = [this](const std::string& entry) {
      return inputs_.mappings.emplace_back(checkpoint_.read(entry)).view();
    };
    return pieces(name, "", load, [&cut](const TensorView& whole) {
      const std::optional<Groups> groups = cut(whole.shape());
      return groups ? split_groups(whole, *groups) : std::vector{whole};
    });
  }

  std::vector<QuantizedTensor> codes(const std::string& name, const std::optional<Scheme>& scheme,
                                     const Cut& cut) {
    const auto load = [&](const std::string& entry) {
      return load_quantized(checkpoint_, entry, {scheme, scale_layout(arguments_)});
    };
    return pieces(name, io::kCodesSuffix, load, [&cut](const QuantizedTensor& whole) {
      const std::optional<Groups> groups = cut(whole.shape);
      return groups ? detail::split_quantized(whole, *groups) : std::vector{whole};
    });
  }

  GemmOperand operand(const std::string& name, const Flag& own, const Cut& cut) {
    const std::optional<std::string> text = arguments_.one(arguments_.has(own) ? own : kAnyScheme);
    const std::optional<Scheme> scheme = text ? std::optional(single_scheme(*text)) : std::nullopt;
    GemmOperand found = {codes(name, scheme, cut), floats(name, cut)};
    const std::string file = checkpoint_.path().string();
    if (!found.quantized.empty()) {
      const bool same = std::ranges::equal(found.floats, found.quantized, {}, &TensorView::shape,
                                           &QuantizedTensor::shape);
      if (same || found.floats.empty()) return found;
      throw InputError(
          fmt::format("{0}: '{1}' and '{1}.codes' do not have the same shape", file, name));
    }
    if (found.floats.empty()) {
      throw InputError(fmt::format(
          "{0}: there is neither '{1}' nor '{1}.codes'; the file must hold a [M, K] and b [N, K]",
          file, name));
    }
    if (!scheme) {
      throw InputError(
          fmt::format("{}: '{}' is not quantized, so it needs -s or {}", file, name, own.name));
    }
    for (const TensorView& view : found.floats) {
      found.quantized.push_back(quantize(view, *scheme, {thread_count(arguments_)}));
    }
    return found;
  }

  const Checkpoint& checkpoint_;
  const Arguments& arguments_;
  std::optional<Groups> groups_;
  std::optional<Shape> whole_a_;
  GemmInputs inputs_;
};

}  // namespace

GemmInputs read_gemm_inputs(const Checkpoint& checkpoint, const Arguments& arguments) {
  return GemmReader(checkpoint, arguments).read();
}

std::string group_name(const GemmInputs& inputs, const std::string& name, std::size_t group) {
  return inputs.grouped ? fmt::format("{}[{}]", name, group) : name;
}

}  // namespace fp4lab::cli
