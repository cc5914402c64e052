#include "cli/rewrite.hpp"

#include "cli/flags.hpp"
#include "io/quantized_format.hpp"
#include "io/stored_type.hpp"

namespace fp4lab::cli {
namespace {

/// Keeps other people's metadata, and ours for the quantized tensors that are copied.
void carry_metadata(const Checkpoint& source, Rewrite& rewrite) {
  const std::vector<std::string>& names = rewrite.conversion.copied;
  const std::unordered_set<std::string> copied(names.begin(), names.end());
  for (const auto& [key, value] : source.metadata()) {
    if (key.starts_with(io::kRecordPrefix)) {
      const std::string name = key.substr(std::string_view(io::kRecordPrefix).size());
      if (!copied.contains(name + io::kCodesSuffix)) continue;
      rewrite.plan.metadata[io::kVersionKey] = std::to_string(io::kFormatVersion);
    }
    if (key != io::kVersionKey) rewrite.plan.metadata.emplace(key, value);
  }
}

}  // namespace

void write_rewritten(const Checkpoint& source, const Arguments& arguments, Rewrite& rewrite,
                     const std::function<void(io::SafetensorsWriter&)>& write_new) {
  report::Conversion& conversion = rewrite.conversion;
  conversion.source = source.path().string();
  conversion.output = *arguments.one(kOutput);
  for (const Entry& entry : source.entries()) {
    if (rewrite.replaced.contains(entry.name)) continue;
    if (arguments.has(kDropOthers)) {
      conversion.dropped.push_back(entry.name);
    } else {
      conversion.copied.push_back(entry.name);
      rewrite.plan.entries.push_back(entry);
    }
  }
  carry_metadata(source, rewrite);
  for (const Entry& entry : rewrite.plan.entries) conversion.bytes += io::byte_count(entry);

  io::SafetensorsWriter writer(conversion.output, rewrite.plan);
  write_new(writer);
  for (const std::string& name : conversion.copied) writer.copy(source, name);
  writer.commit();
}

}  // namespace fp4lab::cli
