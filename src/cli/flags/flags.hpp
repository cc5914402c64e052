// The flags that several commands share, and the reading of their values.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "cli/command.hpp"
#include "fp4lab/quantized.hpp"
#include "fp4lab/verdict.hpp"

namespace fp4lab::cli {

inline constexpr Flag kInput = {"PATH", "", "A file of tensors, or a folder", Occurs::required};
inline constexpr Flag kInputs = {"PATH", "",
                                 "Safetensors, PyTorch, NumPy, GGUF, text or raw files, or folders",
                                 Occurs::one_or_more};
inline constexpr Flag kOutput = {"--output", "OUT", "The safetensors file to write",
                                 Occurs::required, "-o"};
inline constexpr Flag kTensors = {
    "--tensors", "GLOB", "Only the tensors whose names match; may be repeated", Occurs::repeated};
inline constexpr Flag kDropOthers = {
    "--drop-others", "", "Leave out the entries that are not converted, instead of copying them"};
inline constexpr Flag kGroups = {
    "--groups", "GROUPS",
    "Take each expert as a tensor NAME[g]: 'stacked' along the first axis, row offsets such as "
    "0,64,128, or the integer entry or file that holds them; after 'starts:' or 'ends:', one a "
    "group"};
inline constexpr Flag kValidRows = {
    "--valid-rows", "COUNTS",
    "How many leading rows of each group hold data: a list, an entry or a file"};
inline constexpr Flag kScaleLayout = {"--scale-layout", "LAYOUT",
                                      "The order of the block scales: linear, 128x4 or 8x4"};
inline constexpr Flag kThreads = {"--threads", "N", "How many threads to use; by default, all"};
inline constexpr Flag kJson = {"--json", "FILE", "Also write JSON; '-' prints it instead of text"};
inline constexpr Flag kCsv = {"--csv", "FILE", "Also write CSV; '-' prints it instead of text"};
inline constexpr Flag kHtml = {"--html", "FILE", "Also write a report with pictures, as one file"};
inline constexpr Flag kForce = {
    "--force", "", "Replace even a file that fp4lab did not write, but never an input"};

inline constexpr Flag kStrict = {"--strict", "", "Fail on the verdict 'close' too"};

constexpr Flag scheme_flag(std::string_view help, Occurs occurs) {
  return {"--scheme", "SCHEME", help, occurs, "-s"};
}

/// Whole numbers separated by commas, perhaps in brackets; nothing if the text is anything else.
std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text);

/// These throw InputError, naming the flag.
std::optional<std::int64_t> integer_value(const Arguments& arguments, const Flag& flag,
                                          std::int64_t lowest, std::int64_t highest);
int thread_count(const Arguments& arguments);
/// The place of the flag's value among `choices`, in any letter case.
std::optional<std::size_t> choice_value(const Arguments& arguments, const Flag& flag,
                                        std::initializer_list<std::string_view> choices);
std::optional<ScaleLayout> scale_layout(const Arguments& arguments);
/// f32, bf16 or f16.
std::optional<DType> dtype_value(const Arguments& arguments, const Flag& flag);
/// Sizes such as 128,256 or 128x256.
std::optional<Shape> shape_value(const Arguments& arguments, const Flag& flag);
/// From 0 to 1, as 0.15 or 15%.
std::optional<double> share_value(const Arguments& arguments, const Flag& flag);

/// Nothing unless the whole text is a number.
std::optional<double> parse_number(const std::string& text);

/// The exit status of a check.
int status_of(Verdict verdict, const Arguments& arguments);

}  // namespace fp4lab::cli
