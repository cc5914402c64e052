#include "cli/program.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>
#include <stdexcept>

namespace fp4lab::test {

Outcome run(const Folder& folder, const std::string& script) {
  const Folder scratch;
  scratch.write("script", script);
  const std::string line = fmt::format(
      R"(cd "{0}" && unset COLUMNS && PATH="{2}:$PATH" bash "{1}/script" >"{1}/out" 2>"{1}/err")",
      folder.path().string(), scratch.path().string(), FP4LAB_BINARY_DIR);
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, scratch.read("out"), scratch.read("err")};
}

std::string refusal(const Folder& folder, const std::string& script) {
  const Outcome outcome = run(folder, script);
  if (outcome.status == 2) return outcome.err;
  throw std::runtime_error(fmt::format("{} ended with status {}", script, outcome.status));
}

const io::Json& at(const io::Json& object, const std::string& key) {
  for (const auto& [name, value] : std::get<io::JsonObject>(object.value)) {
    if (name == key) return value;
  }
  throw std::runtime_error("no member " + key);
}

double number(const io::Json& object, const std::string& key) {
  const io::Json& value = at(object, key);
  const auto* whole = value.as<std::int64_t>();
  return whole != nullptr ? static_cast<double>(*whole) : std::get<double>(value.value);
}

io::JsonArray results(const Folder& folder, const std::string& command) {
  const Outcome outcome = run(folder, command + " --json -");
  if (outcome.status != 0) throw std::runtime_error(command + " failed: " + outcome.err);
  return std::get<io::JsonArray>(at(io::parse_object(outcome.out), "results").value);
}

std::vector<std::string> texts(const io::JsonArray& records, const std::string& key) {
  std::vector<std::string> found;
  for (const io::Json& record : records) found.push_back(io::text_member(record, key));
  return found;
}

}  // namespace fp4lab::test
