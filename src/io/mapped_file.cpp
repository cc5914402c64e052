#include "io/mapped_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <boost/interprocess/file_mapping.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include "fp4lab/error.hpp"

namespace fp4lab::io {
namespace {

std::atomic<std::int64_t>& mapping_count() {
  static constinit std::atomic<std::int64_t> count = 0;
  return count;
}

/// It does not open the file, since opening a pipe that has no writer would hang.
std::int64_t regular_size(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
  if (!error) return size;
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored))
    throw InputError("not a regular file; inputs are mapped into memory, so a pipe cannot serve");
  if (error == std::errc::no_such_file_or_directory && std::filesystem::is_symlink(path, ignored))
    throw InputError("this link points to a missing file, perhaps an unfinished download");
  throw InputError("cannot open it: " + error.message());
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path)
    : MappedFile(path, 0, regular_size(path)) {}

MappedFile::MappedFile(const std::filesystem::path& path, std::int64_t offset, std::int64_t size) {
  namespace ipc = boost::interprocess;
  if (size > regular_size(path) - offset)
    throw InputError("the file has shrunk since it was opened");
  try {
    const ipc::file_mapping file(path.c_str(), ipc::read_only);
    if (size == 0) return;
    const auto region = std::make_shared<ipc::mapped_region>(file, ipc::read_only, offset, size);
    region_ = region;
    bytes_ = {static_cast<const std::byte*>(region->get_address()), region->get_size()};
  } catch (const ipc::interprocess_exception& error) {
    throw InputError(std::string("cannot open it: ") + error.what());
  }
  ++mapping_count();
}

MappedFile::~MappedFile() {
  if (region_) --mapping_count();
}

std::int64_t MappedFile::count() {
  return mapping_count();
}

Buffer<std::byte> read_part(const std::string& path, std::int64_t offset, std::int64_t size) {
  Buffer<std::byte> bytes(size);
  // The name may have become that of a pipe, which must not hang.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  const bool is_read =
      descriptor >= 0 && ::pread(descriptor, bytes.data(), bytes.size(), offset) == size;
  if (descriptor >= 0) ::close(descriptor);
  if (is_read) return bytes;
  const MappedFile mapping(path, offset, size);  // which says what is wrong
  return {mapping.bytes().begin(), mapping.bytes().end()};
}

}  // namespace fp4lab::io
