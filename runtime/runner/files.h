// The runner's inputs and outputs on disk. Paths are UTF-8.
#pragma once

#include "npy.h"

namespace vkd::runner {

npy::Array read_array(const std::string& path);

// Writes output_0.npy and so on: all of them, or else the folder stays as it was.
void write_arrays(const std::vector<npy::Array>& arrays, const std::string& folder);

}  // namespace vkd::runner
