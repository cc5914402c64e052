#include "cli/help.hpp"

#include <fmt/format.h>

namespace fp4lab::cli {
namespace {

std::string with_value(std::string_view name, const Flag& flag) {
  return fmt::format("{}{}{}", name, flag.value.empty() ? "" : " ", flag.value);
}

std::string usage(const Command& command) {
  const Flag& operand = command.operand;
  std::string text = fmt::format("{}{}", operand.name, may_repeat(operand.occurs) ? "..." : "");
  if (!is_required(operand.occurs)) text = '[' + text + ']';
  if (command.second_operand) text += fmt::format(" [{}]", command.second_operand->name);
  for (const Flag& flag : command.flags) {
    if (!is_required(flag.occurs)) continue;
    text += ' ' + with_value(flag.short_name.empty() ? flag.name : flag.short_name, flag);
  }
  return fmt::format("Usage: fp4lab {} {} [FLAGS]\n", command.name, text);
}

}  // namespace

std::string program_help(std::span<const Command> commands, const report::Page& page) {
  report::Definitions lines;
  for (const Command& command : commands) lines.emplace_back(command.name, command.summary);
  return fmt::format(
      "fp4lab: NVFP4, MXFP4 and FP8 quantization, emulated to the bit\n\n"
      "Usage: fp4lab COMMAND [ARGUMENTS]\n"
      "       fp4lab COMMAND --help\n"
      "       fp4lab --version\n\n"
      "Commands:\n{}\nExample:\n  fp4lab {}\n",
      report::render(lines, page), commands.front().examples.front());
}

std::string command_help(const Command& command, const report::Page& page) {
  report::Definitions lines;
  lines.emplace_back(command.operand.name, command.operand.help);
  if (const auto& second = command.second_operand) lines.emplace_back(second->name, second->help);
  for (const Flag& flag : command.flags) {
    const std::string lead = flag.short_name.empty() ? "" : fmt::format("{}, ", flag.short_name);
    lines.emplace_back(lead + with_value(flag.name, flag), flag.help);
  }
  lines.emplace_back("-h, --help", "Show this help");
  std::string text =
      fmt::format("{}\n{}\n{}\nExamples:\n", report::paragraph(command.summary, page),
                  usage(command), report::render(lines, page));
  for (const std::string_view example : command.examples)
    text += fmt::format("  fp4lab {}\n", example);
  return text;
}

}  // namespace fp4lab::cli
