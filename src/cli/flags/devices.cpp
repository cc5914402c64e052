#include "cli/flags/devices.hpp"

#include "cli/flags/flags.hpp"
#include "io/context.hpp"

namespace fp4lab::cli {

Options run_options(const Arguments& arguments, const Device& by_default) {
  Options options = {.threads = thread_count(arguments), .device = by_default};
  if (const std::optional<std::string> name = arguments.one(kDevice)) {
    options.device = io::with_context(kDevice.name, [&name] { return Device(*name); });
  }
  require_device(options.device);
  return options;
}

}  // namespace fp4lab::cli
