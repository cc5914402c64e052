#include "io/output_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <optional>
#include <system_error>
#include <utility>

#include "fp4lab/error.hpp"

namespace fp4lab::io {
namespace {

namespace fs = std::filesystem;

using UnfinishedNames = std::array<std::atomic<const char*>, 16>;

// A signal handler can take no lock, hence fixed slots. A file that finds none free is still
// removed by its destructor.
UnfinishedNames& unfinished_names() {
  static constinit UnfinishedNames names = {};
  return names;
}

void replace_unfinished(const char* old_name, const char* new_name) {
  for (auto& slot : unfinished_names()) {
    const char* expected = old_name;
    if (slot.compare_exchange_strong(expected, new_name)) return;
  }
}

/// Calls `write` with what is left until all is written; false if it fails.
template <class Write>
bool write_fully(std::span<const std::byte> bytes, const Write& write) {
  // After a page fault in a mapped source, Linux does the rest of a call in slow, small steps.
  constexpr std::size_t kMostAtOnce = 1 << 20;
  while (!bytes.empty()) {
    const ssize_t written = write(bytes.first(std::min(bytes.size(), kMostAtOnce)));
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(written);
  }
  return true;
}

/// The number in /dev/fd/N and its like.
std::optional<int> inherited_descriptor(const fs::path& path) {
  if (path == "/dev/stderr") return STDERR_FILENO;
  if (path.parent_path() != "/dev/fd" && path.parent_path() != "/proc/self/fd") return std::nullopt;
  const std::string name = path.filename().string();
  int number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  return error == std::errc() && end == name.data() + name.size() ? std::optional(number)
                                                                  : std::nullopt;
}

}  // namespace

OutputFile::OutputFile(const fs::path& path, Content content, bool force)
    : path_(path), target_(path), content_(content), force_(force) {
  if (path.empty()) throw OutputError("the name of an output file is empty");
  // It may lead to a log, which a report is to join and not replace.
  if (const auto number = inherited_descriptor(path); number && content == Content::our_report) {
    descriptor_ = ::fcntl(*number, F_DUPFD_CLOEXEC, 0);
    if (descriptor_ < 0) fail();
    return;
  }
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail();
    return;
  }
  if (status.type() == fs::file_type::none) {  // the name itself is at fault, as when too long
    errno = error.value();
    fail();
  }
  if (!force_) require_replaceable(path, content_);
  // Renaming would get round the file's permissions.
  if (fs::exists(status) && ::access(path.c_str(), W_OK) != 0) fail();
  // A link stays, even one to a file that is not there yet. A loop of them has failed above.
  while (fs::is_symlink(target_, error))
    target_ = target_.parent_path() / fs::read_symlink(target_);
  create_temporary();
  if (fs::exists(status)) fs::permissions(temporary_, status.permissions(), error);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (temporary_.empty()) return;
  ::unlink(temporary_.c_str());
  replace_unfinished(temporary_.c_str(), nullptr);
}

void OutputFile::create_temporary() {
  // Hidden, so that a scan of the folder passes over what a killed process leaves.
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = target_.parent_path() / fmt::format(".fp4lab-{}-{}.partial", ::getpid(), attempt);
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail();
  }
  replace_unfinished(nullptr, temporary_.c_str());
}

void OutputFile::fail() const {
  const int cause = errno;
  throw OutputError(fmt::format("{}: cannot write it: {}", path_.string(),
                                std::generic_category().message(cause)));
}

void OutputFile::append(std::string_view text) {
  const auto write = [this](auto rest) { return ::write(descriptor_, rest.data(), rest.size()); };
  if (!write_fully(std::as_bytes(std::span(text)), write)) fail();
}

void OutputFile::write_at(std::int64_t offset, std::span<const std::byte> bytes) {
  const auto write = [&](auto rest) {
    return ::pwrite(descriptor_, rest.data(), rest.size(), offset + (rest.data() - bytes.data()));
  };
  if (!write_fully(bytes, write)) fail();
}

void OutputFile::commit() {
  // A network file system may report a full disk only here.
  if (::close(std::exchange(descriptor_, -1)) != 0) fail();
  if (temporary_.empty()) return;
  if (!force_) require_replaceable(path_, content_);
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  replace_unfinished(temporary_.c_str(), nullptr);
  temporary_.clear();
}

void remove_unfinished_outputs() noexcept {
  for (const auto& slot : unfinished_names()) {
    if (const char* name = slot.load()) ::unlink(name);
  }
}

}  // namespace fp4lab::io
