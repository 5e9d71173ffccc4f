// A Vulkan driver that passes its work to a software one, and shows what that one hides: memory
// that the host cannot map, mappings that are not coherent, and the least that Vulkan 1.1 allows.
// It lies below the validation layer, which holds the runtime and the shaders to those limits.
//
// SIMULATED_DRIVER is the library that does the work. SIMULATED_GPU has the word "discrete" or
// "unified", and may name a fault: "forgets-flushes", "forgets-invalidations", "crowded" or
// "miscompiles". With "phone", it has the extensions and the bindings of a usual phone. It opens
// two devices at a time. SIMULATED_CORRUPTION has two numbers: which of a device's shaders is
// changed, and a seed for how.
#include <dlfcn.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <string_view>
#include <vector>

namespace {

constexpr uint64_t kHeapBytes = 256 << 20;

bool is(const char* word) { return std::strstr(std::getenv("SIMULATED_GPU"), word); }

template <typename Function>
Function from_driver(const char* name) {
  static void* const library = dlopen(std::getenv("SIMULATED_DRIVER"), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<Function>(dlsym(library, name));
}

template <auto kHook>
decltype(kHook) real = nullptr;

template <typename Struct>
Struct* chained(void* first, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(first);
  while (link && link->sType != type) link = link->pNext;
  return reinterpret_cast<Struct*>(link);
}

void weaken(VkPhysicalDeviceProperties& properties) {
  properties.apiVersion = VK_API_VERSION_1_1;
  properties.deviceType = is("discrete") ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                         : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  std::strcpy(properties.deviceName, "Simulated GPU");
  VkPhysicalDeviceLimits& limits = properties.limits;
  limits.maxStorageBufferRange = 1 << 27;
  limits.maxTexelBufferElements = 65536;
  limits.maxPushConstantsSize = 128;
  limits.maxMemoryAllocationCount = 4096;
  limits.maxBoundDescriptorSets = limits.maxPerStageDescriptorStorageBuffers = 4;
  if (is("phone")) limits.maxPerStageDescriptorStorageBuffers = 24;
  limits.maxDescriptorSetStorageBuffers = 24;
  limits.maxPerStageDescriptorSampledImages = 16;
  limits.maxComputeSharedMemorySize = 16384;
  limits.maxComputeWorkGroupInvocations = 128;
  for (int axis = 0; axis < 3; ++axis) {
    limits.maxComputeWorkGroupCount[axis] = 65535;
    limits.maxComputeWorkGroupSize[axis] = axis < 2 ? 128 : 64;
  }
  limits.minStorageBufferOffsetAlignment = limits.minTexelBufferOffsetAlignment = 256;
  limits.nonCoherentAtomSize = 256;
}

void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real<GetPhysicalDeviceProperties>(device, properties);
  weaken(*properties);
}

void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  real<GetPhysicalDeviceProperties2>(device, all);
  weaken(all->properties);
  if (auto* subgroup = chained<VkPhysicalDeviceSubgroupProperties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)) {
    subgroup->supportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
  }
  if (auto* maintenance = chained<VkPhysicalDeviceMaintenance3Properties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)) {
    maintenance->maxMemoryAllocationSize = 1 << 30;
  }
}

VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice, const char*, uint32_t* count,
                                            VkExtensionProperties* extensions) {
  const VkExtensionProperties all[] = {{"VK_KHR_shader_float_controls", 4},
                                       {"VK_KHR_driver_properties", 1},
                                       {"VK_KHR_buffer_device_address", 1}};
  const auto offered = static_cast<uint32_t>(is("phone") ? std::size(all) : 0);
  *count = extensions ? std::min(*count, offered) : offered;
  if (extensions) std::copy_n(all, *count, extensions);
  return VK_SUCCESS;
}

enum MemoryType : uint32_t { kHidden, kCoherent, kIncoherent };

void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice, VkPhysicalDeviceMemoryProperties* memory) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  const uint32_t heap = is("discrete");
  const VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | (heap ? 0 : kLocal);
  *memory = {3,
             {{kLocal, 0},
              {visible | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, heap},
              {visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, heap}},
             1 + heap,
             {{kHeapBytes, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {4 * kHeapBytes, 0}}};
}

void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice device,
                                        VkPhysicalDeviceMemoryProperties2* all) {
  GetPhysicalDeviceMemoryProperties(device, &all->memoryProperties);
}

void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  real<GetBufferMemoryRequirements>(device, buffer, needs);
  needs->memoryTypeBits = 7;
}

struct Memory {
  uint32_t type;
  uint64_t nbytes;
  uint8_t* on_device;
  std::vector<uint8_t> cached;  // what the host sees, if that is not coherent
};

std::mutex mutex;
std::map<VkDeviceMemory, Memory> memories;
PFN_vkGetDeviceProcAddr find_on_device;

VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                        const VkAllocationCallbacks* allocator, VkDeviceMemory* handle) {
  const uint64_t nbytes = info->allocationSize;
  if (is("crowded") && nbytes > kHeapBytes / 16 && info->memoryTypeIndex == kHidden) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
  VkMemoryAllocateInfo plain = *info;
  plain.memoryTypeIndex = 0;
  if (const VkResult result = real<AllocateMemory>(device, &plain, allocator, handle))
    return result;
  void* bytes;
  const auto map = reinterpret_cast<PFN_vkMapMemory>(find_on_device(device, "vkMapMemory"));
  if (const VkResult result = map(device, *handle, 0, VK_WHOLE_SIZE, 0, &bytes)) return result;
  std::memset(bytes, 0xFF, nbytes);  // new memory holds no zeros
  const std::lock_guard<std::mutex> lock(mutex);
  memories[*handle] = {info->memoryTypeIndex, nbytes, static_cast<uint8_t*>(bytes), {}};
  return VK_SUCCESS;
}

void FreeMemory(VkDevice device, VkDeviceMemory handle, const VkAllocationCallbacks* allocator) {
  const std::lock_guard<std::mutex> lock(mutex);
  memories.erase(handle);
  real<FreeMemory>(device, handle, allocator);
}

VkResult MapMemory(VkDevice, VkDeviceMemory handle, VkDeviceSize offset, VkDeviceSize,
                   VkMemoryMapFlags, void** pointer) {
  const std::lock_guard<std::mutex> lock(mutex);
  Memory& memory = memories.at(handle);
  if (memory.type == kHidden) return VK_ERROR_MEMORY_MAP_FAILED;
  if (memory.type == kIncoherent) memory.cached.assign(memory.nbytes, 0xEE);
  *pointer = (memory.type == kIncoherent ? memory.cached.data() : memory.on_device) + offset;
  return VK_SUCCESS;
}

VkResult synchronize(uint32_t count, const VkMappedMemoryRange* ranges, bool to_device) {
  const std::lock_guard<std::mutex> lock(mutex);
  for (const VkMappedMemoryRange* range = ranges; range != ranges + count; ++range) {
    Memory& memory = memories.at(range->memory);
    // The status word's buffer is spared, so that a forgetful driver gives values and no error.
    const bool forgets = is(to_device ? "forgets-flushes" : "forgets-invalidations");
    if (memory.type != kIncoherent || (forgets && memory.nbytes > 512)) continue;
    uint8_t *host = &memory.cached[range->offset], *device = memory.on_device + range->offset;
    std::memcpy(to_device ? device : host, to_device ? host : device,
                std::min(range->size, memory.nbytes - range->offset));
  }
  return VK_SUCCESS;
}

VkResult FlushMappedMemoryRanges(VkDevice, uint32_t count, const VkMappedMemoryRange* ranges) {
  return synchronize(count, ranges, true);
}

VkResult InvalidateMappedMemoryRanges(VkDevice, uint32_t count, const VkMappedMemoryRange* ranges) {
  return synchronize(count, ranges, false);
}

std::atomic<int> open_devices{0}, shader_count{0};
std::atomic<VkDevice> doomed_device{nullptr}, lost_device{nullptr};

VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                      const VkAllocationCallbacks* allocator, VkDevice* device) {
  if (open_devices == 2) return VK_ERROR_TOO_MANY_OBJECTS;
  const VkResult result = real<CreateDevice>(physical, info, allocator, device);
  open_devices += result == VK_SUCCESS;
  shader_count = 0;
  return result;
}

void DestroyDevice(VkDevice device, const VkAllocationCallbacks* allocator) {
  --open_devices;
  if (doomed_device == device) doomed_device = lost_device = nullptr;
  real<DestroyDevice>(device, allocator);
}

void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  lost_device = doomed_device.load();
  real<CmdDispatch>(commands, x, y, z);
}

VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 all,
                       uint64_t nanoseconds) {
  const VkResult result = real<WaitForFences>(device, count, fences, all, nanoseconds);
  return result == VK_SUCCESS && device == lost_device ? VK_ERROR_DEVICE_LOST : result;
}

// One instruction becomes another, or two of its operands change places.
void corrupt(std::vector<uint32_t>& words, unsigned seed) {
  enum : uint32_t { kExtended = 12, kIAdd = 128, kFAdd, kISub, kFSub, kIMul, kFMul, kFDiv = 136 };
  enum : uint32_t { kSelect = 169, kSLess = 177, kSLessOrEqual = 179, kFma = 50 };
  const std::map<uint32_t, uint32_t> others = {
      {kIAdd, kISub}, {kFAdd, kFSub}, {kISub, kIAdd}, {kFSub, kFAdd},
      {kIMul, kIAdd}, {kFMul, kFAdd}, {kFDiv, kFMul}, {kSLess, kSLessOrEqual}};
  std::vector<size_t> places;
  for (size_t at = 5; at < words.size(); at += words[at] >> 16) {
    const uint32_t code = words[at] & 0xFFFF;
    if (others.count(code) || code == kSelect || (code == kExtended && words[at + 4] == kFma)) {
      places.push_back(at);
    }
  }
  const size_t at = places[std::mt19937(seed)() % places.size()], end = at + (words[at] >> 16);
  const auto other = others.find(words[at] & 0xFFFF);
  if (other == others.end()) return std::swap(words[end - 1], words[end - 2]);
  words[at] += other->second - other->first;
}

// The width of a shader's workgroup says what goes wrong with it.
VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo* info,
                            const VkAllocationCallbacks* allocator, VkShaderModule* handle) {
  constexpr uint32_t kOpExecutionMode = 6 << 16 | 16, kLocalSize = 17;
  constexpr uint32_t kOpFAdd = 5 << 16 | 129, kOpFSub = 5 << 16 | 131;
  enum : uint32_t { kCrashes = 1, kHangs = 2, kGivesUp = 4, kSubtracts = 8, kLosesDevice = 32 };
  uint32_t width = 0;
  std::vector<uint32_t> words(info->pCode, info->pCode + info->codeSize / 4);
  for (size_t at = 5; is("miscompiles") && at < words.size(); at += words[at] >> 16) {
    if (words[at] == kOpExecutionMode && words[at + 2] == kLocalSize) width = words[at + 3];
    if (words[at] == kOpFAdd && width == kSubtracts) words[at] = kOpFSub;
  }
  if (width == kCrashes) std::raise(SIGSEGV);
  if (width == kHangs) pause();
  if (width == kGivesUp) return VK_INCOMPLETE;
  if (width == kLosesDevice) doomed_device = device;
  int shader = -1;
  unsigned seed = 0;
  if (const char* both = std::getenv("SIMULATED_CORRUPTION"))
    std::sscanf(both, "%d %u", &shader, &seed);
  if (shader_count++ == shader) corrupt(words, seed);
  VkShaderModuleCreateInfo changed = *info;
  changed.pCode = words.data();
  return real<CreateShaderModule>(device, &changed, allocator, handle);
}

PFN_vkVoidFunction hooked(PFN_vkVoidFunction function, std::string_view wanted);

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name) {
  find_on_device = real<GetDeviceProcAddr>;
  return hooked(find_on_device(device, name), name);
}

PFN_vkVoidFunction hooked(PFN_vkVoidFunction function, std::string_view wanted) {
#define HOOK(name)                                         \
  if (function && wanted == "vk" #name) {                  \
    real<name> = reinterpret_cast<PFN_vk##name>(function); \
    return reinterpret_cast<PFN_vkVoidFunction>(name);     \
  }
  HOOK(GetDeviceProcAddr)
  HOOK(GetPhysicalDeviceProperties)
  HOOK(GetPhysicalDeviceProperties2)
  HOOK(GetPhysicalDeviceMemoryProperties)
  HOOK(GetPhysicalDeviceMemoryProperties2)
  HOOK(EnumerateDeviceExtensionProperties)
  HOOK(GetBufferMemoryRequirements)
  HOOK(CreateDevice)
  HOOK(DestroyDevice)
  HOOK(CmdDispatch)
  HOOK(WaitForFences)
  HOOK(CreateShaderModule)
  HOOK(AllocateMemory)
  HOOK(FreeMemory)
  HOOK(MapMemory)
  HOOK(FlushMappedMemoryRanges)
  HOOK(InvalidateMappedMemoryRanges)
#undef HOOK
  return function;
}

}  // namespace

extern "C" VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  return from_driver<VkResult (*)(uint32_t*)>(__func__)(version);
}

extern "C" PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  // The loader must take these from this library and not from the one below.
  if (std::string_view(name).substr(0, 6) == "vk_icd") return nullptr;
  return hooked(from_driver<PFN_vkGetInstanceProcAddr>(__func__)(instance, name), name);
}
