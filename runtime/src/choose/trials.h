// Runs the trials of a program's partitions, in memory of their own. See docs/self-check.md.
#pragma once

#include "execute/kernels.h"

namespace vkd {

bool has_trials(const Kernels& kernels);

// Throws a Defect, or DeviceLost, that names a kernel. `suspect` is then the target to blame.
void check_results(Kernels& kernels, File& file, Progress& progress, std::string& suspect);

// The seconds that all trials take, at best. It runs them only once if they take twice `to_beat`.
double time_trials(Kernels& kernels, File& file, double to_beat);
// The same for each of the target's own shaders, whether or not it has a substitute.
std::map<uint64_t, double> time_shaders(Kernels& kernels, File& file);

// Whether the first elements at `data` have the digest's sums.
bool matches_digest(const schema::Digest& digest, const uint8_t* data);

}  // namespace vkd
