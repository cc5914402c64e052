#pragma once

#include "fp4lab/error.hpp"
#include "scheme/draft.hpp"

namespace fp4lab::detail {

/// A well-formed scheme without meaning: refused alone, skipped in a sweep.
class SchemeConflict : public SchemeError {
 public:
  using SchemeError::SchemeError;
};

/// Two keys that have no meaning together and the reason, or "" if there are none.
std::string find_conflict(const SchemeSpec& spec, const SchemeDraft& draft);

}  // namespace fp4lab::detail
