#include "io/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "fp4lab/error.hpp"

namespace fp4lab::io {
namespace {

[[noreturn]] void fail(const char* action) {
  const int cause = errno;
  throw InputError(std::string(action) + ": " + std::generic_category().message(cause));
}

std::atomic<std::int64_t>& mapping_count() {
  static constinit std::atomic<std::int64_t> count = 0;
  return count;
}

class OpenFile {
 public:
  // Without O_NONBLOCK, opening a pipe that has no writer would hang.
  explicit OpenFile(const std::filesystem::path& path)
      : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ >= 0) return;
    std::error_code ignored;
    if (errno == ENOENT && std::filesystem::is_symlink(path, ignored)) {
      throw InputError("this link points to a missing file, perhaps an unfinished download");
    }
    fail("cannot open it");
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }

  [[nodiscard]] std::int64_t size() const {
    struct stat status = {};
    if (::fstat(descriptor_, &status) != 0) fail("cannot read it");
    if (!S_ISREG(status.st_mode)) {
      throw InputError("not a regular file; inputs are mapped into memory, so a pipe cannot serve");
    }
    return status.st_size;
  }

 private:
  int descriptor_;
};

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const OpenFile file(path);
  map(file.descriptor(), 0, file.size());
}

MappedFile::MappedFile(const std::filesystem::path& path, std::int64_t offset, std::int64_t size) {
  const OpenFile file(path);
  if (size > file.size() - offset) throw InputError("the file has shrunk since it was opened");
  map(file.descriptor(), offset, size);
}

MappedFile::~MappedFile() {
  if (pages_.empty()) return;
  ::munmap(pages_.data(), pages_.size());
  --mapping_count();
}

std::int64_t MappedFile::count() {
  return mapping_count();
}

void MappedFile::map(int descriptor, std::int64_t offset, std::int64_t size) {
  if (size == 0) return;
  const std::int64_t lead = offset % ::sysconf(_SC_PAGESIZE);
  const auto length = static_cast<std::size_t>(lead + size);
  void* start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor, offset - lead);
  if (start == MAP_FAILED) fail("cannot map it into memory");
  ++mapping_count();
  pages_ = {static_cast<std::byte*>(start), length};
  bytes_ = pages_.subspan(lead);
}

}  // namespace fp4lab::io
