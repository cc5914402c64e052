#pragma once

#include <functional>
#include <string>

namespace fp4lab::test {

/// Runs `check` with each vector target that this machine has forced in turn, given its name.
void for_each_target(const std::function<void(const std::string&)>& check);

}  // namespace fp4lab::test
