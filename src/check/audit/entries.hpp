// The entries that are no part of a weight that we can decode.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "check/audit/compare.hpp"
#include "fp4lab/audit.hpp"

namespace fp4lab::auditing {

/// Floats are searched for NaN, and compared with the original if `reference` is not null. Codes
/// are unchecked.
AuditedTensor audit_entry(const Checkpoint& checkpoint, const Entry& entry, checkpoint::Role role,
                          Reference* reference);

/// Whether the entry may hold a quantizer's codes.
bool may_hold_codes(const Entry& entry, checkpoint::Role role);

/// The original's tensors that none of `names` was made from.
std::vector<AuditedTensor> missing_tensors(const Originals& originals,
                                           const std::vector<std::string>& names);

}  // namespace fp4lab::auditing
