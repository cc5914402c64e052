#include <algorithm>

#include "io/scheme_json.hpp"
#include "scheme/braces.hpp"
#include "workflows/python_job.hpp"

namespace fp4lab::workflows {
namespace {

using Kind = WeightSource::Kind;

constexpr auto kKindNames = std::to_array<std::string_view>({"weights", "plan", "checkpoint"});

/// The names of the schemes, with sweeps spelt out. `words` stand for themselves.
Texts schemes_or_words(const Given& given, const std::string& value, const Texts& words) {
  Texts names;
  Texts sweep;  // the schemes since the last word
  const auto end_sweep = [&] {
    if (sweep.empty()) return;
    for (const Scheme& scheme : as_schemes({given.name, {one_sweep(sweep)}, given.log}))
      names.push_back(scheme.name());
    sweep.clear();
  };
  for (const std::string& piece : detail::expand_braces(sweep_pieces(value))) {
    const bool is_word = std::ranges::count(words, piece) > 0;
    if (is_word) end_sweep();
    (is_word ? names : sweep).push_back(piece);
  }
  end_sweep();
  return names;
}

Texts as_activations(const Given& given) {
  Texts all;
  for (const std::string& value : given.values)
    std::ranges::move(schemes_or_words(given, value, {"none", "same"}), std::back_inserter(all));
  return all;
}

std::vector<Method> as_methods(const Given& given) {
  std::vector<Method> methods;
  for (const std::string& value : given.values) {
    for (const std::string& piece : detail::expand_braces(sweep_pieces(value)))
      methods.push_back(as_method({given.name, {piece}, given.log}));
  }
  return methods;
}

/// The three settings fill one list, in the order in which they were given.
Settings source_settings(std::vector<WeightSource>& sources) {
  const auto placed = std::make_shared<std::multimap<std::size_t, WeightSource>>();
  const auto reader = [&sources, placed](Kind kind) -> Reader {
    return [&sources, placed, kind](const Given& given) {
      for (std::size_t i = 0; i < given.values.size(); ++i) {
        const std::string& value = given.values[i];
        const std::size_t place = i < given.places.size() ? given.places[i] : 0;
        for (const std::string& each :
             kind == Kind::scheme ? schemes_or_words(given, value, {"none"}) : Texts{value})
          placed->emplace(place, WeightSource{kind, each});
      }
      sources.clear();
      for (const auto& [place, source] : *placed) sources.push_back(source);
    };
  };
  return {{"weights", "SCHEME",
           "The scheme of the linear layers' weights, or none; may be repeated, as may the next "
           "six. With no other scheme or source: nvfp4, mxfp4 and fp8",
           reader(Kind::scheme), Occurs::repeated},
          {"plan", "FILE", "A plan's JSON report, which gives each layer its Fprop schemes",
           reader(Kind::plan), Occurs::repeated},
          {"checkpoint", "PATH", "A quantized copy of the model: a folder, safetensors or GGUF",
           reader(Kind::checkpoint), Occurs::repeated}};
}

io::JsonArray array_of(const Texts& texts) {
  return {texts.begin(), texts.end()};
}

}  // namespace

Settings settings_of(EvaluateRequest& request, RunOptions& run) {
  return joined(
      {model_settings(request.source, run,
                      "How many of the text's first tokens to read, or all; by default 8192"),
       source_settings(request.weights),
       {{"activations", "SCHEME",
         "The scheme of the quantized layers' inputs, none, or same: that of their weights",
         into(request.activations, as_activations), Occurs::repeated},
        {"method", "METHOD",
         "How the weights' scales and codes are chosen: nearest (the default), search, "
         "smoothquant, awq or gptq",
         into(request.methods, as_methods), Occurs::repeated},
        {"kv", "FORMAT",
         "The KV cache: a scheme, perhaps with options as in nvfp4/recent=32, or none",
         into(request.kv, as_texts), Occurs::repeated},
        {"attention", "FORMAT", "Q, K, V and P: a scheme, perhaps with options, sage3, or none",
         into(request.attention, as_texts), Occurs::repeated},
        {"embedding", "SCHEME", "The scheme of the table of tokens",
         into(request.embedding, as_scheme)},
        {"head", "SCHEME", "The scheme of the output layer's weight",
         into(request.head, as_scheme)},
        {"activation_scales", "KIND",
         "Activations' tensor scales: token (the default), or calibrated on text that is not "
         "scored",
         into(request.is_calibrated, as_choice<bool>({"token", "calibrated"}, {false, true}))},
        {"calibration", "FILE",
         "Calibrate methods and tensor scales on this text, and not on what follows the scored "
         "tokens",
         into(request.calibration, as_text)},
        {"calibration_tokens", "N",
         "How many tokens calibrate, or all; by default 2048, and for a method as in 'quantize'",
         into(request.calibration_tokens, as_token_count)},
        {"detail", "", "Also estimate each layer's KL, as `html` does",
         into(request.detail, as_switch)}}});
}

}  // namespace fp4lab::workflows

fp4lab::Results fp4lab::run(const EvaluateRequest& request, const RunOptions& options) {
  using namespace workflows;
  Context context("evaluate", options);
  FilesInUse files = {model_files(request.source.model)};
  files.inputs.insert(files.inputs.end(), {request.source.text, request.calibration});
  if (!request.calibration.empty()) require_readable(request.calibration);
  if (std::error_code ignored;
      std::filesystem::equivalent(request.calibration, request.source.text, ignored)) {
    throw InputError(
        "`calibration` is the text that is scored; leave it out, and the tokens that follow the "
        "scored ones calibrate");
  }
  io::JsonArray sources;
  for (const auto& [kind, value] : request.weights) {
    sources.emplace_back(io::JsonArray{kKindNames.at(static_cast<std::size_t>(kind)), value});
    if (kind == Kind::scheme) continue;
    require_readable(value);
    std::ranges::move(model_files(value), std::back_inserter(files.inputs));
  }
  io::JsonArray methods;
  for (const Method& method : request.methods) methods.emplace_back(method.name());
  context.outputs.open(files);
  report::Evaluation found = report::read_evaluation(run_in_python(
      context, request.source,
      {{"sources", std::move(sources)},
       {"activations", array_of(request.activations)},
       {"methods", std::move(methods)},
       {"kv", array_of(request.kv)},
       {"attention", array_of(request.attention)},
       {"embedding", io::name_or_null(request.embedding)},
       {"head", io::name_or_null(request.head)},
       {"calibration", request.calibration},
       {"calibration_tokens", request.calibration_tokens},
       {"is_calibrated", request.is_calibrated.value_or(!request.calibration.empty())},
       {"per_layer", request.detail || context.wants_pictures()}}));
  for (const std::string& note : found.notes) context.note(note);
  return context.finish(Status::ok, std::move(found), request.detail);
}
