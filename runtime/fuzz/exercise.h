// Uses a module of which nothing is known.
#pragma once

#include <functional>

#include "vkdelegate.h"
#include "vulkan/vulkan_api.h"

namespace vkd {

// Without a cache. Host operators answer in the shape of their first argument.
vkd_load_options exercise_options(PFN_vkGetInstanceProcAddr vulkan, const char* device);

// Runs each method at a small size, at a larger one and under the profiler, and then resets.
// `on_status` sees how each of those went. With `stops`, a run is stopped at the first chance.
void exercise(vkd_module* module, bool stops, const std::function<void(vkd_status)>& on_status);

}  // namespace vkd
