#include "study/attribution.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/pareto.hpp"
#include "fp4lab/quantize.hpp"
#include "support/catch.hpp"
#include "support/samples.hpp"

namespace fp4lab::test {
namespace {

using Texts = std::vector<std::string>;

Texts keys_of(const study::Mixtures& mixtures) {
  Texts keys;
  for (const study::Choice& choice : mixtures.choices) keys.push_back(choice.key);
  return keys;
}

study::Mixtures mix_schemes(const char* from, const char* to) {
  return study::mix(study::Candidate(Scheme(from)), study::Candidate(Scheme(to)));
}

TEST_CASE("a choice's share is its mean gain over every order that can be taken") {
  const int choices = GENERATE(1, 2, 3, 5);
  const int holes = GENERATE(0, 1, 2);
  const std::vector<float> drawn = normal_values(1 << choices, choices);
  std::vector<double> values(drawn.begin(), drawn.end());
  for (int hole = 0; choices > 2 && hole < holes; ++hole) values[1 + 5 * hole] = NAN;

  std::vector<int> order(choices);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<double>> gains(choices);
  do {
    std::vector<double> path(choices);
    for (int mask = 0; const int choice : order) {
      path[choice] = values[mask | 1 << choice] - values[mask];
      mask |= 1 << choice;
    }
    if (std::ranges::any_of(path, [](double gain) { return std::isnan(gain); })) continue;
    for (int i = 0; i < choices; ++i) gains[i].push_back(path[i]);
  } while (std::ranges::next_permutation(order).found);

  const study::Shares found = study::share_out(values);
  REQUIRE(found.orders == static_cast<double>(gains[0].size()));
  for (int i = 0; i < choices; ++i) {
    const double sum = std::accumulate(gains[i].begin(), gains[i].end(), 0.0);
    CHECK(std::abs(found.shares[i].mean - sum / found.orders) < 1e-12);
    CHECK(found.shares[i].least == std::ranges::min(gains[i]));
    CHECK(found.shares[i].most == std::ranges::max(gains[i]));
  }
}

TEST_CASE("MXFP4 and NVFP4 differ in four choices, and each mixture changes just its own") {
  const study::Mixtures mixtures = mix_schemes("mxfp4", "nvfp4");
  CHECK(keys_of(mixtures) == Texts{"block", "scale", "rule", "global"});
  REQUIRE(mixtures.candidates.size() == 16);
  for (std::size_t mask = 0; mask < 16; ++mask) {
    const auto pick = [mask](int bit, const char* mx, const char* nv) {
      return std::string((mask >> bit & 1) != 0 ? nv : mx);
    };
    const Scheme expected("nvfp4:block=" + pick(0, "32", "16") + ",scale=" +
                          pick(1, "e8m0", "e4m3") + ",global=" + pick(3, "none", "tensor") +
                          pick(2, ",rule=floor,dialect=ocp", ",rule=nearest,dialect=te"));
    const std::vector<float> x = normal_values(256, 1);
    const auto decoded = [&x](const Scheme& scheme) {
      const Buffer<float> values = dequantize(quantize(TensorView(x, {4, 64}), scheme));
      return std::vector(values.begin(), values.end());
    };
    CHECK(decoded(mixtures.candidates[mask].value().schemes[0]) == decoded(expected));
  }
}

TEST_CASE("any two presets have a way from one to the other") {
  const auto presets = {"nvfp4", "mxfp4", "mxfp6-e2m3", "mxfp8", "mxint8", "fp8", "bf16", "fp16"};
  for (const std::string_view from : presets) {
    for (const char* to : presets) {
      INFO(from << " to " << to);
      const study::Mixtures mixtures = mix_schemes(std::string(from).c_str(), to);
      CHECK(mixtures.choices.empty() == (from == to));
      std::vector<double> usable;
      for (const auto& mixture : mixtures.candidates) usable.push_back(mixture ? 0 : NAN);
      CHECK(study::share_out(usable).orders > 0);
    }
  }
  CHECK(keys_of(mix_schemes("nvfp4", "nvfp4:rht=16,dialect=vllm")) == Texts{"rht", "dialect"});
}

TEST_CASE("an unscaled format is one block, which a scale alone does not change") {
  const study::Mixtures mixtures = mix_schemes("bf16", "mxfp4");
  REQUIRE(keys_of(mixtures) == Texts{"element", "block", "scale", "rule"});
  CHECK(mixtures.candidates[0b1101].value().name == "mxfp4:block=tensor");
}

TEST_CASE("the Pareto front holds what nothing else beats") {
  const std::vector<float> noise = normal_values(400, 3);
  std::vector<detail::Standing> all;
  for (std::size_t i = 0; i < noise.size(); i += 2) {
    all.push_back({"", std::round(2 * noise[i]), std::round(2 * noise[i] + noise[i + 1])});
  }
  detail::mark_pareto_front(all);
  for (const detail::Standing& one : all) {
    CHECK(one.on_front == std::ranges::none_of(all, [&one](const detail::Standing& other) {
            return other.bits <= one.bits && other.sqnr_db >= one.sqnr_db &&
                   (other.bits < one.bits || other.sqnr_db > one.sqnr_db);
          }));
  }
}

}  // namespace
}  // namespace fp4lab::test
