// What an identified scheme leaves open: whether the kernel's author meant it.
#pragma once

#include <vector>

#include "check/inquiry.hpp"

namespace fp4lab::checking {

/// The choices of the identified scheme that are as likely to be faults as intentions.
std::vector<Diagnosis> doubtful_choices(const Account& account);

}  // namespace fp4lab::checking
