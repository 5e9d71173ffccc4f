// Made-up inputs, for a run that is given none.
#pragma once

#include "npy.h"

namespace vkd::runner {

// A port does not say how its sizes relate to the others', nor which integers are valid. So there
// are several samples, the most telling first, and the caller takes the first that is accepted.
constexpr size_t kSampleCount = 12;

// The same arrays on every machine. `sample` is below kSampleCount.
std::vector<npy::Array> sample_inputs(const std::vector<vkd_port_info>& ports, size_t sample);

}  // namespace vkd::runner
