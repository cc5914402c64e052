#include "workflows/calibration/calibration.hpp"

#include <fmt/format.h>

#include "workflows/export/files.hpp"
#include "workflows/python_job.hpp"

namespace fp4lab::workflows {

Settings calibration_settings(CalibrationSettings& settings) {
  return {
      {"method", "METHOD",
       "How scales and codes are chosen: nearest (the default), search, smoothquant, awq or gptq. "
       "The others need `text`, or a recording as PATH",
       into(settings.method, as_method)},
      {"text", "FILE", "The text that calibrates a model, in UTF-8; needs Python",
       into(settings.text, as_text)},
      {"tokens", "N",
       "How many of its first tokens to read, or all; by default 4096, or twice the widest layer",
       into(settings.tokens, as_token_count)},
      {"window", "N", "The tokens in a sequence; by default 512",
       into(settings.window, as_integer(2))},
      {"keep_scales", "FILE",
       "Keep the block scales NAME.scales of this file, and choose the codes",
       into(settings.keep_scales, as_text)},
      {"keep_codes", "FILE", "Keep the codes NAME.codes of this file, and choose the block scales",
       into(settings.keep_codes, as_text)}};
}

bool chooses_codes(const CalibrationSettings& settings) {
  return settings.method != Method() || !settings.keep_scales.empty() ||
         !settings.keep_codes.empty();
}

void require_calibration_fits(const QuantizeRequest& request, const Device& device) {
  const CalibrationSettings& settings = request.calibration;
  const Method& method = settings.method;
  const auto is_asked = [](const std::string& scheme) {
    return !scheme.empty() && scheme != "none";
  };
  const bool calibrates = chooses_codes(settings);
  if ((calibrates || !settings.text.empty()) && device != Device())
    throw InputError(
        fmt::format("calibration runs on the CPU, so `device={}` has no use", device.name()));
  if (!settings.text.empty()) {
    require_readable(settings.text);
    if (calibrates || is_asked(request.activations) || is_asked(request.kv)) return;
    throw InputError("rounding to nearest has no use for `text`; add `method=gptq`");
  }
  if (settings.tokens || settings.window)
    throw InputError(fmt::format("`{}` needs `text`", settings.tokens ? "tokens" : "window"));
  if (!calibrates) return;
  if (!request.layout.empty()) {
    throw InputError(method != Method()
                         ? "`method` needs `text`, which gives the layers their inputs"
                         : "without `text`, parts are kept only in fp4lab's own file; write that "
                           "first, and then give it a `layout`");
  }
  method.require_one_layer();
  if (is_asked(request.activations) || is_asked(request.kv))
    throw InputError("`activations` and `kv` need a whole model and `text`");
}

std::vector<std::filesystem::path> calibration_files(const CalibrationSettings& settings,
                                                     const Checkpoint& source) {
  std::vector<std::filesystem::path> files;
  if (!settings.text.empty()) {
    const std::filesystem::path folder = folder_of(source);
    files = {settings.text, folder / "config.json"};
    for (const std::string& name : side_files(folder)) files.push_back(folder / name);
  }
  for (const Entry& entry : source.entries()) {
    if (files.empty() || files.back() != entry.file) files.emplace_back(entry.file);
  }
  for (const std::string& path : {settings.keep_scales, settings.keep_codes}) {
    if (!path.empty()) std::ranges::move(model_files(path), std::back_inserter(files));
  }
  return files;
}

}  // namespace fp4lab::workflows
