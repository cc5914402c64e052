// From a dump that is not exact to the account of it that the evidence bears.
#pragma once

#include "check/search.hpp"

namespace fp4lab::checking {

struct Account {
  Trial trial;    // with the accepted hypotheses undone
  Survey survey;  // under that trial
  std::vector<Diagnosis> undone{};
  std::size_t faults_undone = 0;      // one may have several diagnoses
  bool only_conventions = true;       // among `undone`
  bool only_scheme = true;            // they change nothing else
  std::vector<Diagnosis> symptoms{};  // of what is still wrong, ending with any "unexplained"
  std::vector<DifferingBlock> blocks{};
  std::vector<Scheme> matches{};
};

/// `first` is the given theory with its bits compared, if the sizes fit it.
/// Nothing if they fit no theory that explains the dump.
std::optional<Account> inquire(Subject& subject, const Theory& given, std::optional<Account> first);

}  // namespace fp4lab::checking
