// What the tests of the readers share.
#pragma once

#include <string>
#include <vector>

#include "fp4lab/error.hpp"
#include "fp4lab/files.hpp"
#include "io/fixtures.hpp"
#include "support/catch.hpp"

namespace fp4lab::test {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

inline Floats values_of(const std::filesystem::path& path, const std::string& name,
                        const ReadSettings& options = {}) {
  const StoredTensor stored = Checkpoint(path, options).read(name);
  const TensorView view = stored.view();
  Floats values;
  for (std::int64_t row = 0; row < view.rows(); ++row) {
    for (std::int64_t col = 0; col < view.cols(); ++col) values.push_back(view.at(row, col));
  }
  return values;
}

inline Names names_of(const std::filesystem::path& path, const ReadSettings& options = {}) {
  const Checkpoint checkpoint(path, options);
  Names names;
  for (const Entry& entry : checkpoint.entries()) names.push_back(entry.name);
  return names;
}

inline std::string notes_of(const std::filesystem::path& path) {
  const Checkpoint checkpoint(path);
  std::string notes;
  for (const std::string& note : checkpoint.notes()) notes += note + '\n';
  return notes;
}

inline void check_refused(const std::filesystem::path& path, const std::string& cause) {
  INFO(cause);
  CHECK_THROWS_AS(Checkpoint(path), InputError);
  CHECK_THROWS_WITH(Checkpoint(path), contains(path.filename().string()) && contains(cause));
}

inline void check_bytes_refused(const std::string& bytes, const std::string& cause,
                                const char* name = "bad.file") {
  const Folder folder;
  check_refused(folder.write(name, bytes), cause);
}

/// What every sample in tests/io/samples holds, as 3x4.
inline Floats sample_matrix() {
  return {0.5F, -1, 1.5F, 2, 3, -4, 6, -0.5F, 1, -1.5F, -2, 4};
}

}  // namespace fp4lab::test
