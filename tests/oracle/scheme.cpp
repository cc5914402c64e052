#include "oracle/scheme.hpp"

#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <utility>

namespace fp4lab::oracle {
namespace {

template <class T>
T choose(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& [spelling, choice] : choices) {
    if (spelling == name) return choice;
  }
  throw std::invalid_argument("the oracle does not know the value " + std::string(name));
}

Rule rule_named(std::string_view name) {
  return choose<Rule>(name, {{"floor", Rule::floor},
                             {"ceil", Rule::ceil},
                             {"even", Rule::even},
                             {"rceil", Rule::rceil},
                             {"nearest", Rule::nearest},
                             {"up", Rule::up},
                             {"4over6-mse", Rule::four_over_six_mse},
                             {"4over6-mae", Rule::four_over_six_mae},
                             {"best", Rule::best}});
}

Dialect dialect_named(std::string_view name) {
  return choose<Dialect>(name, {{"te", Dialect::te},
                                {"ocp", Dialect::ocp},
                                {"torchao", Dialect::torchao},
                                {"modelopt", Dialect::modelopt},
                                {"compressed-tensors", Dialect::compressed_tensors},
                                {"vllm", Dialect::vllm},
                                {"ggml", Dialect::ggml}});
}

Global global_named(std::string_view name) {
  return choose<Global>(name,
                        {{"none", Global::none}, {"tensor", Global::tensor}, {"row", Global::row}});
}

void read_block(const std::string& text, Scheme& scheme) {
  if (text == "tensor") return;
  const std::size_t cross = text.find('x');
  const bool is_tile = cross != std::string::npos;
  scheme.block_rows = is_tile ? std::stoll(text) : 1;
  if (text != "row") scheme.block_cols = std::stoll(is_tile ? text.substr(cross + 1) : text);
}

void read_signs(const std::string& text, Scheme& scheme) {
  if (text == "none") return;
  scheme.signs = text == "te" ? Signs::te : Signs::seeded;
  if (scheme.signs == Signs::seeded) scheme.signs_seed = std::stoull(text);
}

Prescale read_prescale(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::uint64_t u = std::stoull(text);
  const std::uint64_t w = slash == std::string::npos ? 1 : std::stoull(text.substr(slash + 1));
  return {ratio(u, w), ratio(w, u)};
}

void read_key(const std::string& key, const std::string& value, Scheme& scheme) {
  if (key == "element") {
    scheme.element = format_named(value);
  } else if (key == "block") {
    read_block(value, scheme);
  } else if (key == "scale") {
    if (value != "none") scheme.scale = format_named(value);
  } else if (key == "rule") {
    scheme.rule = rule_named(value);
  } else if (key == "global") {
    scheme.global = global_named(value);
  } else if (key == "global_max") {
    scheme.global_max = std::strtof(value.c_str(), nullptr);
  } else if (key == "amax") {
    scheme.amax = std::strtof(value.c_str(), nullptr);
  } else if (key == "prescale") {
    scheme.prescale = read_prescale(value);
  } else if (key == "round") {
    scheme.rounding = rounding_named(value);
  } else if (key == "seed") {
    scheme.seed = std::stoull(value);
  } else if (key == "stream") {
    scheme.stream = std::stoull(value);
  } else if (key == "rht") {
    scheme.rht = value == "off" ? 0 : std::stoi(value);
  } else if (key == "signs") {
    read_signs(value, scheme);
  } else if (key == "axis") {
    scheme.transposed = choose<bool>(value, {{"row", false}, {"col", true}});
  } else if (key == "dialect") {
    scheme.dialect = dialect_named(value);
  } else {
    throw std::invalid_argument("the oracle does not know the key " + key);
  }
}

}  // namespace

Scheme read_scheme(std::string_view preset, const Keys& keys) {
  Scheme scheme;
  for (const auto& [key, value] : keys) read_key(key, value, scheme);
  if (preset == "mxint8" && scheme.element == format_named("int8")) scheme.element.bias = 6;
  return scheme;
}

Rounding rounding_named(std::string_view name) {
  return choose<Rounding>(name, {{"nearest-even", Rounding::nearest_even},
                                 {"nearest-away", Rounding::nearest_away},
                                 {"nearest-toward-zero", Rounding::nearest_toward_zero},
                                 {"toward-zero", Rounding::toward_zero},
                                 {"stochastic", Rounding::stochastic},
                                 {"stochastic-8", Rounding::stochastic_8}});
}

bool gives_powers_of_two(Rule rule) {
  return rule == Rule::floor || rule == Rule::ceil || rule == Rule::even || rule == Rule::rceil;
}

bool is_four_over_six(Rule rule) {
  return rule == Rule::four_over_six_mse || rule == Rule::four_over_six_mae;
}

bool one_block_covers_tensor(const Scheme& scheme) {
  return !scheme.block_rows && !scheme.block_cols;
}

}  // namespace fp4lab::oracle
