// Times the alternatives that a file holds on the device, and remembers the fastest: first whole
// targets, and then the kernels of other targets that can take the place of the winner's.
#pragma once

#include "choose/chooser.h"

namespace vkd {

// `chooser` has settled, with checks. It is settled again afterwards.
void tune(Chooser& chooser, double seconds);

}  // namespace vkd
