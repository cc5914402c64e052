#pragma once

#include <string>
#include <vector>

namespace fp4lab::test {

using Ids = std::vector<std::string>;

template <class Result>
Ids ids_of(const Result& result) {
  Ids ids;
  for (const auto& finding : result.findings) ids.push_back(finding.id);
  return ids;
}

}  // namespace fp4lab::test
