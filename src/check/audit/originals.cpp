#include "check/audit/originals.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "checkpoint/model_names.hpp"
#include "checkpoint/reader.hpp"
#include "fp4lab/weights.hpp"
#include "io/overlay.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::checking::audit {
namespace {

/// What a model may save as a copy of its embedding.
constexpr std::array kTiedEndings = {"lm_head.weight", "coder.embed_tokens.weight",
                                     "predictions.decoder.weight"};

bool lists_positions(const std::string& name) {
  return name.ends_with("wpe.weight") || name.find("position") != std::string::npos;
}

std::string tail_of(const std::string& name) {
  return name.substr(name.find('.') + 1);
}

/// Nothing unless the file describes such a quantized tensor.
std::optional<Shape> own_shape(const Checkpoint& file, const std::string& name) {
  const std::optional<QuantizedTensor> record = io::read_record(file, name);
  if (!record || !file.contains(name + io::kCodesSuffix)) return std::nullopt;
  return io::restored_shape(record->shape, io::recorded_axis(file, name));
}

/// NAME[0], NAME[1] and so on, if they all have one shape.
std::vector<std::string> stack_of(const Checkpoint& file, const std::string& name) {
  std::vector<std::string> groups;
  const std::optional<Shape> first = own_shape(file, name + "[0]");
  while (true) {
    std::string next = fmt::format("{}[{}]", name, groups.size());
    const std::optional<Shape> shape = own_shape(file, next);
    if (!shape) return groups;
    if (shape != first) return {};
    groups.push_back(std::move(next));
  }
}

/// With each tensor that fp4lab quantized as one F32 entry, unless its floats are there too.
Checkpoint decode_own(const Checkpoint& file, int threads) {
  io::Overlay overlay = {file};
  std::map<std::string, std::vector<std::string>> pieces;
  std::unordered_set<std::string> parts;
  for (const std::string& name : quantized_names(file)) {
    std::optional<Shape> shape = own_shape(file, name);
    if (!shape) continue;
    for (std::string& part : io::part_names(file, name)) parts.insert(std::move(part));
    const std::string whole = whole_name(name);
    if (file.contains(name) || file.contains(whole) || pieces.contains(whole)) continue;
    const std::vector<std::string> stack =
        whole == name ? std::vector<std::string>() : stack_of(file, whole);
    if (!stack.empty()) shape->insert(shape->begin(), std::ssize(stack));
    overlay.entries.push_back(
        {stack.empty() ? name : whole, "F32", *shape, file.entry(name + io::kCodesSuffix).file});
    pieces[overlay.entries.back().name] = stack.empty() ? std::vector{name} : stack;
  }
  if (parts.empty()) return file;
  for (const Entry& entry : file.entries()) {
    if (!parts.contains(entry.name)) overlay.entries.push_back(entry);
  }
  overlay.compute = [file, all = std::move(pieces),
                     threads](const Entry& entry) -> std::shared_ptr<const Buffer<float>> {
    const auto found = all.find(entry.name);
    if (found == all.end()) return nullptr;
    auto values = std::make_shared<Buffer<float>>();
    values->reserve(io::value_count(entry.shape));
    for (const std::string& piece : found->second) {
      const Buffer<float> own = load_dequantized(file, piece, {}, {threads}).values;
      values->insert(values->end(), own.begin(), own.end());
    }
    return values;
  };
  return std::move(overlay).checkpoint();
}

}  // namespace

Originals::Originals(const Checkpoint& quantized, std::vector<checkpoint::Weight> weights,
                     const Checkpoint& original, int threads)
    : original_(decode_weights(decode_own(original, threads), {threads})),
      decoded_(detail::decode_found_weights(quantized, std::move(weights), threads)),
      roles_(checkpoint::tensor_roles(original_)) {
  for (const Entry& entry : original_.entries()) {
    const auto [found, is_new] = by_tail_.emplace(tail_of(entry.name), &entry);
    if (!is_new) found->second = nullptr;
    if (role_of(entry).role == checkpoint::Role::embedding && entry.shape.size() == 2 &&
        io::stored_type(entry.type).dtype && !lists_positions(entry.name) &&
        (embedding_ == nullptr || entry.shape[0] > embedding_->shape[0])) {
      embedding_ = &entry;
    }
  }
  for (const Entry& entry : quantized.entries()) {
    const std::optional<DType> dtype = io::stored_type(entry.type).dtype;
    const Entry* before = dtype && entry.shape.size() == 2 ? find(entry.name) : nullptr;
    if (before == nullptr || dtype == DType::f64) continue;
    if (before->type != entry.type) loaded_as_ = dtype;
    break;
  }
}

const checkpoint::TensorRole& Originals::role_of(const Entry& entry) const {
  return roles_[&entry - original_.entries().data()];
}

const Entry* Originals::find_any(const std::string& name) const {
  if (original_.contains(name)) return &original_.entry(name);
  if (by_tail_.contains(name)) return by_tail_.at(name);
  if (const std::string tail = tail_of(name);
      tail.find('.') != std::string::npos && original_.contains(tail)) {
    return &original_.entry(tail);
  }
  const bool is_tied =
      name == "output.weight" || checkpoint::may_be_tied_head(name) ||
      std::ranges::any_of(kTiedEndings, [&](const char* end) { return name.ends_with(end); });
  return is_tied ? embedding_ : nullptr;
}

const Entry* Originals::find(const std::string& name) const {
  const Entry* entry = find_any(name);
  return entry != nullptr && io::stored_type(entry->type).dtype ? entry : nullptr;
}

std::string whole_name(const std::string& name) {
  return name.ends_with(']') ? name.substr(0, name.rfind('[')) : name;
}

}  // namespace fp4lab::checking::audit
