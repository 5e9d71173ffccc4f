// Checks every index of a program, so that the executor can follow them unchecked.
#pragma once

#include "format/scalars.h"

namespace vkd {

// Ranges whose sizes are constant are checked here too; the rest when they are evaluated.
void verify_program(const schema::Program& program, Scalars& scalars);

}  // namespace vkd
