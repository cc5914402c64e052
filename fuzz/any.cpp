// Any file, told by its content, and with each kind of declared type.
#include <array>

#include "entries.hpp"
#include "target.hpp"

void fp4lab::fuzz::exercise(std::string_view input) {
  constexpr std::array kTypes = {"", "", "bf16", "e4m3", "e2m1", "e3m2"};
  ReadSettings options = {kTypes[input.size() % kTypes.size()]};
  if (input.size() % 7 == 0) options.shape = {7, std::ssize(input) / 7};
  io::is_raw(as_file(input));
  read_entries(io::list_content(as_file(input), options), input);
}
