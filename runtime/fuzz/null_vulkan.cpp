#include "null_vulkan.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace vkd {
namespace {

#define VKD_INSIST(condition) \
  ((condition) ? void() : (std::fputs("null driver: " #condition "\n", stderr), std::abort()))

constexpr uint64_t kLargestAllocation = kNullHeapBytes / 2;

// A handle is the address of one of these, so that AddressSanitizer sees it leak or dangle.
struct NullDevice {
  uint64_t allocated = 0;
  int pending = 0;
};
struct NullMemory {
  std::unique_ptr<uint8_t, decltype(&std::free)> bytes;
  uint64_t nbytes;
};
struct NullBuffer {
  uint64_t nbytes;
  NullMemory* memory;
};
struct NullCopy {
  const NullBuffer *source, *destination;
  VkBufferCopy region;
};
using NullCommands = std::vector<NullCopy>;
using NullPool = std::list<NullCommands>;
struct NullFence {
  bool is_pending = false, is_signaled = false;
};

VkPhysicalDeviceType device_types[] = {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                                       VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU};

template <typename Object, typename Handle>
Object& as(Handle handle) {
  VKD_INSIST(handle != VK_NULL_HANDLE);
  return *reinterpret_cast<Object*>(handle);
}

template <typename Object, typename Handle>
VkResult made(Object* object, Handle* handle) {
  *handle = reinterpret_cast<Handle>(object);
  return VK_SUCCESS;
}

bool is_discrete(VkPhysicalDevice device) {
  return as<VkPhysicalDeviceType>(device) == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

void insist_within(VkBuffer buffer, uint64_t offset, uint64_t nbytes) {
  const uint64_t total = as<NullBuffer>(buffer).nbytes;
  VKD_INSIST(nbytes > 0 && offset < total && nbytes <= total - offset);
}

template <typename Result, typename... Arguments>
Result nothing(Arguments...) {
  return Result();
}

template <typename Object, typename Parent, typename Info, typename Handle>
VkResult create(Parent, const Info*, const VkAllocationCallbacks*, Handle* handle) {
  return made(new Object(), handle);
}

template <typename Object, typename Handle>
void destroy(VkDevice device, Handle handle, const VkAllocationCallbacks*) {
  // No submission uses these.
  if (!std::is_same_v<Handle, VkShaderModule> && !std::is_same_v<Handle, VkPipelineCache>) {
    VKD_INSIST(as<NullDevice>(device).pending == 0);
  }
  delete &as<Object>(handle);
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  *properties = {};
  properties->apiVersion = VK_API_VERSION_1_2;
  properties->deviceType = as<VkPhysicalDeviceType>(device);
  std::strcpy(properties->deviceName, kNullDevices[!is_discrete(device)]);
  VkPhysicalDeviceLimits& limits = properties->limits;
  limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] = 1024;
  limits.maxComputeSharedMemorySize = 32768;
  limits.maxPerStageDescriptorStorageBuffers = 8;
  limits.maxStorageBufferRange = 128 << 20;
  limits.maxTexelBufferElements = 1 << 23;
  limits.timestampPeriod = 1;
}

template <typename Struct>
Struct* chained(void* first, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(first);
  while (link && link->sType != type) link = link->pNext;
  return reinterpret_cast<Struct*>(link);
}

#define VKD_CHAINED(Name, TYPE) \
  chained<VkPhysicalDevice##Name>(all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE)

void get_more_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  get_properties(device, &all->properties);
  auto* const subgroup = VKD_CHAINED(SubgroupProperties, SUBGROUP_PROPERTIES);
  subgroup->subgroupSize = 8;
  subgroup->supportedStages = subgroup->supportedOperations = ~0u;
  VKD_CHAINED(Maintenance3Properties, MAINTENANCE_3_PROPERTIES)->maxMemoryAllocationSize =
      kLargestAllocation;
  if (auto* const floats = VKD_CHAINED(FloatControlsProperties, FLOAT_CONTROLS_PROPERTIES)) {
    floats->shaderSignedZeroInfNanPreserveFloat32 = VK_TRUE;
  }
}

void get_features(VkPhysicalDevice, VkPhysicalDeviceFeatures2* all) {
  VKD_CHAINED(BufferDeviceAddressFeatures, BUFFER_DEVICE_ADDRESS_FEATURES)->bufferDeviceAddress =
      VK_TRUE;
}

void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* memory) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kCached =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  *memory = {1, {{kLocal | kCached, 0}}, 1, {{kNullHeapBytes, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
  if (!is_discrete(device)) return;
  *memory = {2, {{kLocal, 0}, {kCached, 1}}, 2, {memory->memoryHeaps[0], {kNullHeapBytes, 0}}};
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks*,
                  VkDeviceMemory* handle) {
  const uint64_t nbytes = info->allocationSize;
  VKD_INSIST(nbytes > 0 && nbytes <= kLargestAllocation);
  uint64_t& allocated = as<NullDevice>(device).allocated;
  if (allocated + nbytes > 2 * kNullHeapBytes) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  allocated += nbytes;
  return made(new NullMemory{{static_cast<uint8_t*>(std::calloc(nbytes, 1)), std::free}, nbytes},
              handle);
}

void update_descriptors(VkDevice, uint32_t count, const VkWriteDescriptorSet* writes, uint32_t,
                        const VkCopyDescriptorSet*) {
  for (const auto* write = writes; write != writes + count; ++write) {
    if (write->descriptorType != VK_DESCRIPTOR_TYPE_STORAGE_BUFFER) continue;
    insist_within(write->pBufferInfo->buffer, write->pBufferInfo->offset,
                  write->pBufferInfo->range);
    VKD_INSIST(write->pBufferInfo->offset % 256 == 0);
  }
}

void record_copy(VkCommandBuffer commands, VkBuffer source, VkBuffer destination, uint32_t count,
                 const VkBufferCopy* region) {
  VKD_INSIST(count == 1);
  insist_within(source, region->srcOffset, region->size);
  insist_within(destination, region->dstOffset, region->size);
  as<NullCommands>(commands).push_back(
      {&as<NullBuffer>(source), &as<NullBuffer>(destination), *region});
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence handle) {
  NullFence& fence = as<NullFence>(handle);
  VKD_INSIST(count == 1 && !fence.is_pending && !fence.is_signaled);
  for (uint32_t i = 0; i < info->commandBufferCount; ++i) {
    for (const auto& [source, destination, region] : as<NullCommands>(info->pCommandBuffers[i])) {
      std::memcpy(destination->memory->bytes.get() + region.dstOffset,
                  source->memory->bytes.get() + region.srcOffset, region.size);
    }
  }
  fence.is_pending = true;
  ++as<NullDevice>(queue).pending;
  return VK_SUCCESS;
}

VkResult wait(VkDevice device, uint32_t, const VkFence* handle, VkBool32, uint64_t) {
  NullFence& fence = as<NullFence>(*handle);
  VKD_INSIST(fence.is_pending || fence.is_signaled);
  as<NullDevice>(device).pending -= fence.is_pending;
  fence = {false, true};
  return VK_SUCCESS;
}

std::map<std::string_view, PFN_vkVoidFunction> all_functions() {
  std::map<std::string_view, PFN_vkVoidFunction> table;
#define VKD_SET(name, ...) \
  table["vk" #name] = reinterpret_cast<PFN_vkVoidFunction>(PFN_vk##name(__VA_ARGS__));
#define VKD_IGNORE(name) VKD_SET(name, nothing)
#define VKD_OBJECT(kind, Object) \
  VKD_SET(Create##kind, create<Object>) VKD_SET(Destroy##kind, destroy<Object>)
  // clang-format off
  VKD_INSTANCE_FUNCTIONS(VKD_IGNORE)
  VKD_DEVICE_FUNCTIONS(VKD_IGNORE)
  VKD_OBJECT(Fence, NullFence) VKD_OBJECT(CommandPool, NullPool) VKD_OBJECT(ShaderModule, char)
  VKD_OBJECT(DescriptorSetLayout, char) VKD_OBJECT(PipelineLayout, char)
  VKD_OBJECT(DescriptorPool, char) VKD_OBJECT(PipelineCache, char) VKD_OBJECT(QueryPool, char)
  VKD_SET(DestroyBuffer, destroy<NullBuffer>)
  VKD_SET(DestroyBufferView, destroy<char>)
  VKD_SET(DestroyPipeline, destroy<char>)
  VKD_SET(CreateDevice, create<NullDevice>)
  VKD_SET(GetPhysicalDeviceProperties, get_properties)
  VKD_SET(GetPhysicalDeviceProperties2, get_more_properties)
  VKD_SET(GetPhysicalDeviceMemoryProperties, get_memory)
  VKD_SET(AllocateMemory, allocate)
  VKD_SET(UpdateDescriptorSets, update_descriptors)
  VKD_SET(CmdCopyBuffer, record_copy)
  VKD_SET(QueueSubmit, submit)
  VKD_SET(WaitForFences, wait)
  VKD_SET(EnumerateInstanceExtensionProperties, [](auto...) { return VK_SUCCESS; })
  VKD_SET(GetDeviceProcAddr, [](auto, auto name) { return null_vulkan(nullptr, name); })
  VKD_SET(CreateInstance, [](auto, auto, auto handle) { return made(new char, handle); })
  VKD_SET(DestroyInstance, [](auto handle, auto) { delete &as<char>(handle); })
  VKD_SET(DestroyDevice, [](auto handle, auto) { destroy<NullDevice>(handle, handle, nullptr); })
  VKD_SET(GetDeviceQueue, [](auto device, auto, auto, auto queue) { made(device, queue); })
  VKD_SET(CreateDebugUtilsMessengerEXT, create<char>)
  VKD_SET(DestroyDebugUtilsMessengerEXT, [](auto, auto handle, auto) { delete &as<char>(handle); })
  VKD_SET(EnumeratePhysicalDevices, [](auto, auto count, auto devices) {
    *count = 2;
    for (int i = 0; devices && i < 2; ++i) made(&device_types[i], &devices[i]);
    return VK_SUCCESS;
  })
  VKD_SET(GetPhysicalDeviceFeatures2, get_features)
  VKD_SET(GetPhysicalDeviceQueueFamilyProperties, [](auto, auto count, auto family) {
    *count = 1;
    if (family) *family = {VK_QUEUE_COMPUTE_BIT, 1, 64, {}};
  })
  VKD_SET(CreateBuffer, [](auto, auto info, auto, auto handle) {
    VKD_INSIST(info->size > 0);
    return made(new NullBuffer{info->size, nullptr}, handle);
  })
  VKD_SET(GetBufferMemoryRequirements, [](auto, auto buffer, auto needs) {
    *needs = {as<NullBuffer>(buffer).nbytes, 256, 3};
  })
  VKD_SET(GetBufferDeviceAddress, [](auto, auto info) {
    return reinterpret_cast<VkDeviceAddress>(as<NullBuffer>(info->buffer).memory->bytes.get());
  })
  VKD_SET(BindBufferMemory, [](auto, auto buffer, auto memory, auto) {
    as<NullBuffer>(buffer).memory = &as<NullMemory>(memory);
    return VK_SUCCESS;
  })
  VKD_SET(MapMemory, [](auto, auto memory, auto, auto, auto, auto pointer) {
    return made(as<NullMemory>(memory).bytes.get(), pointer);
  })
  VKD_SET(FreeMemory, [](auto device, auto memory, auto) {
    as<NullDevice>(device).allocated -= as<NullMemory>(memory).nbytes;
    destroy<NullMemory>(device, memory, nullptr);
  })
  VKD_SET(CreateBufferView, [](auto, auto info, auto, auto handle) {
    insist_within(info->buffer, info->offset, info->range);
    VKD_INSIST(info->offset % 256 == 0 && info->range % 16 == 0);
    return made(new char, handle);
  })
  VKD_SET(CreateComputePipelines, [](auto, auto, auto, auto, auto, auto handle) {
    return made(new char, handle);
  })
  VKD_SET(AllocateDescriptorSets, [](auto, auto info, auto set) {
    return made(&as<char>(info->descriptorPool), set);
  })
  VKD_SET(AllocateCommandBuffers, [](auto, auto info, auto commands) {
    return made(&as<NullPool>(info->commandPool).emplace_back(), commands);
  })
  VKD_SET(ResetCommandPool, [](auto device, auto pool, auto) {
    VKD_INSIST(as<NullDevice>(device).pending == 0);
    for (NullCommands& commands : as<NullPool>(pool)) commands.clear();
    return VK_SUCCESS;
  })
  VKD_SET(CmdDispatch, [](auto, auto x, auto y, auto z) { VKD_INSIST(std::max({x, y, z}) < 65536); })
  VKD_SET(CmdDispatchBase, [](auto, auto left, auto top, auto, auto x, auto y, auto) {
    VKD_INSIST(std::max(left + x, top + y) < 65536);
  })
  VKD_SET(ResetFences, [](auto, auto, auto fence) {
    VKD_INSIST(!as<NullFence>(*fence).is_pending);
    as<NullFence>(*fence) = {};
    return VK_SUCCESS;
  })
      // clang-format on
      return table;
}

}  // namespace

PFN_vkVoidFunction null_vulkan(VkInstance, const char* name) {
  static const auto functions = all_functions();
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

}  // namespace vkd
