#include "analysis/exact_sum.hpp"

#include <bit>
#include <cmath>

namespace fp4lab::detail {
namespace {

constexpr std::int64_t kDigitMask = 0xFFFFFFFF;

}  // namespace

void ExactSum::add(double value) {
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const auto field = static_cast<int>((bits >> 52) & 0x7FF);
  const std::uint64_t significand = (bits & ((1ULL << 52) - 1)) | (field > 0 ? 1ULL << 52 : 0);
  const int position = field > 0 ? field - 1 : 0;
  const std::int64_t sign = (bits >> 63) != 0 ? -1 : 1;
  const int shift = position % 32;
  const auto above = static_cast<std::int64_t>(significand >> (32 - shift));
  std::int64_t* digit = &digits_[position / 32];
  digit[0] += sign * static_cast<std::int64_t>((significand << shift) & kDigitMask);
  digit[1] += sign * (above & kDigitMask);
  digit[2] += sign * (above >> 32);
  if (++pending_ == 1 << 29) carry();
}

ExactSum& ExactSum::operator+=(const ExactSum& other) {
  for (std::size_t i = 0; i < digits_.size(); ++i) digits_[i] += other.digits_[i];
  carry();
  return *this;
}

void ExactSum::carry() {
  for (std::size_t i = 0; i + 1 < digits_.size(); ++i) {
    digits_[i + 1] += digits_[i] >> 32;
    digits_[i] &= kDigitMask;
  }
  pending_ = 0;
}

double ExactSum::value() const {
  ExactSum magnitude = *this;
  magnitude.carry();
  const bool negative = magnitude.digits_.back() < 0;
  if (negative) {
    for (std::int64_t& digit : magnitude.digits_) digit = -digit;
    magnitude.carry();
  }
  double sum = 0;
  for (std::size_t i = 0; i < digits_.size(); ++i) {
    if (magnitude.digits_[i] == 0) continue;
    sum += std::ldexp(static_cast<double>(magnitude.digits_[i]), 32 * static_cast<int>(i) - 1074);
  }
  return negative ? -sum : sum;
}

}  // namespace fp4lab::detail
