#include "io/safetensors_writer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "fp4lab/error.hpp"
#include "io/formats.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/placement.hpp"
#include "io/stored_type.hpp"
#include "io/utf8.hpp"

namespace fp4lab::io {

SafetensorsWriter::SafetensorsWriter(const TensorOutput& output, const FilePlan& plan)
    : path_(output.path), file_(output.path, Content::our_tensors, output.force) {
  place(plan.entries);
  const std::string text = header(plan, output.history);
  if (text.size() > kMaxHeaderBytes) {
    fail(fmt::format("its header would take {} bytes; the limit is {}", text.size(),
                     kMaxHeaderBytes));
  }
  const std::uint64_t length = text.size();
  file_.write_at(0, std::as_bytes(std::span(&length, 1)));
  file_.write_at(kLengthBytes, std::as_bytes(std::span(text)));
  data_start_ = static_cast<std::int64_t>(kLengthBytes + length);
}

// The format allows no gaps, so only putting the widest types first aligns every entry.
void SafetensorsWriter::place(const std::vector<Entry>& entries) {
  std::int64_t end = 0;
  for (const int width : {64, 32, 16, 8}) {
    for (const Entry& entry : entries) {
      const StoredType& type = stored_type(entry.type);
      if (std::max(type.bits, 8) != width) continue;
      if (entry.name == kMetadataKey || entry.name != valid_utf8(entry.name)) {
        fail(fmt::format("'{}' cannot be the name of a safetensors entry", entry.name));
      }
      const Range range = {end, byte_count(type, entry.shape)};
      if (!unwritten_.emplace(entry.name, range).second) {
        fail(fmt::format("two entries would be named '{}'", entry.name));
      }
      end += range.bytes;
    }
  }
}

std::string SafetensorsWriter::header(const FilePlan& plan, const std::string& history) const {
  // Member by member, since a tree of 100,000 entries would take many times the text's memory.
  std::string text = "{";
  const auto add = [&text](std::string_view key, const Json& value) {
    text += fmt::format("{}{}: {}", text.size() > 1 ? ", " : "", dump(key), dump(value));
  };
  JsonObject metadata = {{kHistoryKey, history}};
  for (const auto& [key, value] : plan.metadata) {
    if (key != kHistoryKey) metadata.emplace_back(key, value);
  }
  add(kMetadataKey, std::move(metadata));
  for (const Entry& entry : plan.entries) {
    const Range& range = unwritten_.at(entry.name);
    add(entry.name, JsonObject{{"dtype", entry.type},
                               {"shape", entry.shape},
                               {"data_offsets", Shape{range.start, range.start + range.bytes}}});
  }
  text += '}';
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

void SafetensorsWriter::fail(const std::string& cause) const {
  throw OutputError(fmt::format("{}: cannot write it: {}", path_.string(), cause));
}

void SafetensorsWriter::write(const std::string& name, std::span<const std::byte> bytes) {
  append(name, bytes);
  if (unwritten_.contains(name)) fail(fmt::format("{} bytes do not fill '{}'", bytes.size(), name));
}

void SafetensorsWriter::append(const std::string& name, std::span<const std::byte> bytes) {
  append_in_parts(name, std::ssize(bytes)).write(0, bytes);
}

SafetensorsWriter::Parts SafetensorsWriter::append_in_parts(const std::string& name,
                                                            std::int64_t bytes) {
  const auto found = unwritten_.find(name);
  if (found == unwritten_.end() || found->second.bytes < bytes) {
    fail(fmt::format("the header has no room for {} bytes of '{}'", bytes, name));
  }
  Range& rest = found->second;
  const std::int64_t start = data_start_ + rest.start;
  rest = {rest.start + bytes, rest.bytes - bytes};
  if (rest.bytes == 0) unwritten_.erase(found);
  owed_bytes_ += bytes;
  const auto write_part = [this, start, bytes](std::int64_t offset,
                                               std::span<const std::byte> part) {
    if (offset < 0 || std::ssize(part) > bytes - offset) fail("a part lies outside its entry");
    file_.write_at(start + offset, part);
    owed_bytes_ -= std::ssize(part);
  };
  return {start, write_part};
}

void SafetensorsWriter::copy(const Checkpoint& source, const std::string& name) {
  const StoredTensor tensor = source.read(name);
  if (tensor.strides().empty()) {
    write(name, tensor.bytes());
  } else {
    const Entry& entry = source.entry(name);
    write(name,
          gather(tensor.bytes(), stored_type(entry.type).bits / 8, entry.shape, tensor.strides()));
  }
}

void SafetensorsWriter::commit() {
  if (!unwritten_.empty()) fail(fmt::format("'{}' was never written", unwritten_.begin()->first));
  if (owed_bytes_ != 0) fail("a part of an entry was never written");
  file_.commit();
}

}  // namespace fp4lab::io
