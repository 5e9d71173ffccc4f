// The memory of the machine and of this process.
#pragma once

#include <cstdint>

namespace vkd {

// 0 if it is unknown.
uint64_t host_memory_bytes();

// Gives back to the system what the allocator holds free. A driver's compiler leaves tens of
// megabytes of that, which would else lie beside the weights.
void release_free_memory();

}  // namespace vkd
