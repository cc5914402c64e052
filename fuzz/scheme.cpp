// Scheme strings and sweeps.
#include "fp4lab/scheme.hpp"

#include "target.hpp"

void fp4lab::fuzz::exercise(std::string_view input) {
  const SchemeSweep sweep = expand_sweep(input);
  require(!sweep.schemes.empty(), "a sweep is never empty");
  require_name_parses_back(sweep.schemes.front());
  require_name_parses_back(sweep.schemes.back());
  require_name_parses_back(Scheme(input));
}
