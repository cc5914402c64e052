// Runs the real binary, in a folder of its own.
#pragma once

#include <string>
#include <vector>

#include "io/fixtures.hpp"
#include "io/json.hpp"

namespace fp4lab::test {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// Runs a bash script in `folder`, with the binary on its PATH as `fp4lab`.
Outcome run(const Folder& folder, const std::string& script);

/// The message of a script that must end with status 2. Throws if it does not.
std::string refusal(const Folder& folder, const std::string& script);

/// Throws if the member is missing.
const io::Json& at(const io::Json& object, const std::string& key);
double number(const io::Json& object, const std::string& key);

/// The "results" of a command that must succeed, run with `--json -`.
io::JsonArray results(const Folder& folder, const std::string& command);
std::vector<std::string> texts(const io::JsonArray& records, const std::string& key);

}  // namespace fp4lab::test
