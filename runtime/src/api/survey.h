// What a device could run of a program, found without opening the device or building a pipeline.
#pragma once

#include <functional>

#include "format/file.h"

namespace vkd {

// `options.vulkan_device`, if it is set, has all the fields of this version.
void survey(File& file, const vkd_load_options& options,
            const std::function<void(const vkd_survey&)>& visit);

}  // namespace vkd
