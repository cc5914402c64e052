// Schemes on the command line, where a shell may have expanded a sweep's braces.
#pragma once

#include <string>
#include <vector>

#include "fp4lab/scheme.hpp"

namespace fp4lab::cli {

/// Gathers the pieces of one sweep into one value of --scheme: `-s a b c`, and neighbours of the
/// forms `-s=a -s=b`, `-sa -sb` and `--scheme=a --scheme=b`. Separate `-s a -s b` stay apart, so
/// that a meaningless one is refused and not skipped. Likewise for --recipe, --x-scheme and so on.
std::vector<std::string> join_sweep_pieces(const std::vector<std::string>& words);

/// The value of --scheme that holds these pieces.
std::string one_sweep(const std::vector<std::string>& pieces);
std::vector<std::string> sweep_pieces(const std::string& value);

/// The schemes of these values of --scheme, without repeats. Notes what the sweeps skip.
std::vector<Scheme> expand_schemes(const std::vector<std::string>& values);

/// Throws SchemeError if the value is a sweep of several.
Scheme single_scheme(const std::string& value);

}  // namespace fp4lab::cli
