#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "scheme/words.hpp"
#include "workflows/calibration/calibration.hpp"
#include "workflows/settings/settings.hpp"

namespace fp4lab::workflows {
namespace {

/// The text stays as it is, since a layout's dialect fills only the keys that it leaves out.
std::string as_written_scheme(const Given& given) {
  const std::string name = as_scheme(given).name();
  const bool is_sweep =
      sweep_pieces(given.text()).size() > 1 || given.text().find('{') != std::string::npos;
  return is_sweep ? name : given.text();
}

auto as_scheme_or(std::vector<std::string> words) {
  return [words = std::move(words)](const Given& given) {
    return std::ranges::count(words, given.text()) > 0 ? given.text() : as_scheme(given).name();
  };
}

std::string as_layout(const Given& given) {
  return io::with_context(given.name,
                          [&] { return std::string(checkpoint::find_target(given.text()).name); });
}

std::int64_t as_bytes_size(const Given& given) {
  const std::string text = detail::normalized(given.text());
  for (const auto& [unit, bytes] : {std::pair("gb", 1e9), {"mb", 1e6}, {"kb", 1e3}, {"", 1.0}}) {
    if (!text.ends_with(unit)) continue;
    const double size =
        bytes *
        parse_number(text.substr(0, text.size() - std::string_view(unit).size())).value_or(0);
    if (size >= 1 && size < 1e18) return std::llround(size);
  }
  throw InputError(fmt::format("{}: '{}' is not a size such as 500MB or 5GB", given.name,
                               detail::shortened(given.text())));
}

void require_settings_fit(const QuantizeRequest& request) {
  if (!request.scheme.empty() && !request.plan.empty())
    throw InputError("`plan` gives each layer its scheme, so `scheme` has no use");
  const InputSettings& input = request.input;
  const bool has_layout = !request.layout.empty();
  for (const auto& [name, is_given, needs_layout] : {
           std::tuple("template", !request.template_model.empty(), true),
           {"shard_size", request.shard_size.has_value(), true},
           {"scale_layout", request.scale_layout != ScaleLayout::linear, false},
           {"drop_others", request.drop_others, false},
           {"block_axis", input.block_axis.has_value(), false},
           {"dtype", !input.dtype.empty(), false},
           {"shape", input.shape.has_value(), false},
           {"groups", !input.groups.empty(), false},
           {"valid_rows", !input.valid_rows.empty(), false},
       }) {
    if (is_given && needs_layout != has_layout)
      throw InputError(
          fmt::format("`{}` has no use {} `layout`", name, has_layout ? "with" : "without"));
  }
}

}  // namespace

Settings settings_of(QuantizeRequest& request, RunOptions& run) {
  return joined(
      {{setting::path(request.path),
        {"scheme", "SCHEME",
         "The scheme, as mxfp4:rule=rceil; by default nvfp4, or with `layout` a quantized model's "
         "own",
         into(request.scheme, as_written_scheme)},
        {"plan", "FILE", "In place of `scheme`, a plan that gives each layer its own",
         into(request.plan, as_text)},
        setting::with_help(
            setting::output(request.output),
            "The safetensors file to write; with `layout`, a folder or a .gguf file"),
        {"layout", "LAYOUT",
         "Write a whole checkpoint for a runtime: compressed-tensors, modelopt or gguf",
         into(request.layout, as_layout)},
        {.name = "activations",
         .value = "SCHEME",
         .help = "The scheme of the quantized layers' inputs, none, or same, which it means alone",
         .read = into(request.activations, as_scheme_or({"none", "same"})),
         .alone = "same"},
        {"kv", "SCHEME", "The scheme of the KV cache, or none",
         into(request.kv, as_scheme_or({"none"}))},
        {"template", "PATH",
         "With `layout`: the unquantized model in the output's form, if PATH is not; a GGUF file, "
         "or a folder with config.json and the tokenizer",
         into(request.template_model, as_text)},
        {"shard_size", "SIZE", "With `layout`: the most that a shard holds; by default 5GB",
         into(request.shard_size, as_bytes_size)},
        setting::scale_layout(request.scale_layout),
        setting::drop_others(request.drop_others)},
       calibration_settings(request.calibration),
       setting::input(request.input),
       {setting::threads(run), setting::device(run)}});
}

}  // namespace fp4lab::workflows

fp4lab::Results fp4lab::run(const QuantizeRequest& request, const RunOptions& options) {
  using namespace workflows;
  require_settings_fit(request);
  require_calibration_fits(request, options.device);
  Context context("quantize", options);
  PreparedQuantize job = request.layout.empty() ? prepare_own_file(request, context)
                                                : prepare_export(request, context);
  if (job.choices.layers.empty()) return Results(Status::incomplete);
  if (!request.calibration.text.empty()) return write_calibrated_model(job, request, context);
  if (chooses_codes(request.calibration)) return write_calibrated_tensors(job, request, context);
  return job.write(job.choices, std::nullopt);
}
