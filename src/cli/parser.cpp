#include "cli/parser.hpp"

#include <CLI/CLI.hpp>

#include "cli/flags/flags.hpp"
#include "cli/flags/schemes.hpp"
#include "fp4lab/error.hpp"
#include "scheme/suggest.hpp"

namespace fp4lab::cli {
namespace {

[[noreturn]] void refuse(const Command& command, const std::string& cause) {
  throw InputError(cause + " (see 'fp4lab " + std::string(command.name) + " --help')");
}

CLI::Option* declare(CLI::App& app, const Flag& flag) {
  std::string names(flag.name);
  if (!flag.short_name.empty()) names.append(",").append(flag.short_name);
  if (flag.value.empty()) return app.add_flag(names)->disable_flag_override();
  return app.add_option(names)->type_size(1)->expected(1)->take_all();
}

[[noreturn]] void refuse_unknown_flag(const Command& command, const std::string& word) {
  std::vector<std::string_view> names = {"--help"};
  for (const Flag& flag : command.flags) names.push_back(flag.name);
  const std::string name = word.substr(0, word.find('='));
  refuse(command, "unknown flag '" + name + "'" + detail::suggestion(name, names));
}

/// What is left over is an operand, unless it looks like a flag and no "--" came before it.
std::vector<std::string> operands_among(const Command& command,
                                        const std::vector<std::string>& leftovers) {
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& word : leftovers) {
    if (flags_ended || word.size() < 2 || word[0] != '-') {
      operands.push_back(word);
    } else if (word == "--") {
      flags_ended = true;
    } else {
      refuse_unknown_flag(command, word);
    }
  }
  return operands;
}

void check_flag(const Command& command, const Flag& flag, const std::vector<std::string>& values) {
  const std::string name(flag.name);
  const std::string usage = name + " " + std::string(flag.value);
  if (values.empty() && is_required(flag.occurs)) refuse(command, usage + " is required");
  if (flag.value.empty()) return;
  for (const std::string& value : values) {
    if (value.empty() || value.starts_with("--")) refuse(command, name + " needs a value");
  }
  if (values.size() > 1 && !may_repeat(flag.occurs)) {
    refuse(command, name + " may be given only once");
  }
}

void check_operands(const Command& command, const std::vector<std::string>& operands) {
  const std::string name(command.operand.name);
  if (operands.empty() && is_required(command.operand.occurs)) {
    refuse(command, name + " is required");
  }
  const Flag& last = command.second_operand ? *command.second_operand : command.operand;
  const std::size_t most = command.second_operand ? 2 : 1;
  if (operands.size() > most && !may_repeat(last.occurs)) {
    refuse(command, "only one " + std::string(last.name) + " may be given, so '" + operands[most] +
                        "' is extra");
  }
}

}  // namespace

Arguments parse_arguments(const Command& command, const std::vector<std::string>& words) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  std::map<std::string_view, const CLI::Option*> options;
  for (const Flag& flag : command.flags) options[flag.name] = declare(app, flag);

  for (const std::string& word : words) {
    // CLI11 would take the next word, so that --json=$UNSET could swallow an input.
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      refuse(command, word + " needs a value");
    }
  }
  const std::vector<std::string> joined = join_sweep_pieces(words);
  try {
    app.parse(std::vector<std::string>(joined.rbegin(), joined.rend()));  // CLI11 pops the back
  } catch (const CLI::ArgumentMismatch&) {
    const bool lacks_value =
        joined.back().starts_with('-') && joined.back().find('=') == std::string::npos;
    refuse(command, lacks_value ? joined.back() + " needs a value" : "a switch takes no value");
  } catch (const CLI::Error& error) {
    refuse(command, error.what());
  }

  Arguments arguments = {operands_among(command, app.remaining()), {}};
  for (const Flag& flag : command.flags) {
    arguments.values[flag.name] = options[flag.name]->results();
    check_flag(command, flag, arguments.all(flag));
  }
  check_operands(command, arguments.operands);
  arguments.command = command.name;
  for (std::size_t i = 2; i < words.size() && !arguments.operands.empty(); ++i) {
    if (words[i - 2] != kOutput.short_name && words[i - 2] != kOutput.name) continue;
    arguments.operand_follows_output = words[i] == arguments.operands.front();
  }
  return arguments;
}

}  // namespace fp4lab::cli
