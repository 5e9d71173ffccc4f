// A Vulkan layer for any program on a fake GPU. It keeps what the driver's compiler says of each
// compute shader that is dispatched, and lists the dispatches and barriers. One device only.
//
// Nothing executes, so the program's own pipelines are built from an empty shader. The real one is
// compiled at its first dispatch, unless its file is there from an earlier run.
//
// STATISTICS_FOLDER gets KEY.txt for each shader. KEY is the XXH3 hash of the SPIR-V, as in a .vkd
// file, continued over any specialization data; then a dash and any required subgroup size.
// STATISTICS_TRACE gets a line for each command: "barrier", or "KEY INVOCATIONS". Keys within
// STATISTICS_SKIP are not compiled. With STATISTICS_ALL set, the others are compiled at once.
#include <unistd.h>
#include <vulkan/vk_layer.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define TYPE(name) VK_STRUCTURE_TYPE_##name
#define NEXT(name) reinterpret_cast<PFN_vk##name>(find_on_device(device, "vk" #name))

namespace {

using Words = std::vector<uint32_t>;

// void main() {}, for one invocation.
// clang-format off
const Words kEmptyShader = {
    0x07230203, 0x10000, 0, 5, 0,  // the header
    0x20011, 1,                    // OpCapability
    0x3000E, 0, 1,                 // OpMemoryModel
    0x5000F, 5, 1, 0x6E69616D, 0,  // OpEntryPoint
    0x60010, 1, 17, 1, 1, 1,       // OpExecutionMode
    0x20013, 2, 0x30021, 3, 2,     // the types
    0x50036, 2, 1, 0, 3, 0x200F8, 4, 0x100FD, 0x10038};
// clang-format on

struct Shader {
  std::string key;
  Words code;
  std::vector<VkSpecializationMapEntry> constants;
  std::string values;
  VkPipelineShaderStageCreateFlags flags = 0;
  uint32_t subgroup = 0;  // that it requires, if any
  VkPipelineLayout layout = VK_NULL_HANDLE;
};

PFN_vkGetInstanceProcAddr find_on_instance;
PFN_vkGetDeviceProcAddr find_on_device;
VkInstance instance;
VkDevice device;
std::mutex mutex;
std::map<VkShaderModule, Words> modules;
std::map<VkPipeline, Shader> shaders;
std::map<VkCommandBuffer, VkPipeline> bound;

template <typename Struct>
Struct* chained(const void* next, VkStructureType type) {
  auto* link = static_cast<const VkBaseInStructure*>(next);
  while (link && link->sType != type) link = link->pNext;
  return const_cast<Struct*>(reinterpret_cast<const Struct*>(link));
}

// Takes this layer's link off the loader's chain.
template <typename Info>
auto next_layer(const void* next, VkStructureType type) {
  Info* info = chained<Info>(next, type);
  while (info->function != VK_LAYER_LINK_INFO) info = chained<Info>(info->pNext, type);
  const auto link = *info->u.pLayerInfo;
  info->u.pLayerInfo = link.pNext;
  return link;
}

// A constant that is decorated as the workgroup's size overrides the execution mode.
uint64_t workgroup_size(const Shader& shader) {
  enum {
    kMode = 16,
    kConstant = 43,
    kComposite = 44,
    kSpecConstant = 50,
    kSpecComposite = 51,
    kDecorate = 71,
    kModeId = 331
  };
  enum { kSpecId = 1, kBuiltIn = 11, kLocalSize = 17, kWorkgroupSize = 25, kLocalSizeId = 38 };
  std::map<uint32_t, uint64_t> values;
  uint64_t size = 0;
  uint32_t decorated = 0;
  const uint32_t* axes = nullptr;
  for (size_t at = 5; at < shader.code.size(); at += shader.code[at] >> 16) {
    const uint32_t op = shader.code[at] & 0xFFFF, *word = &shader.code[at + 1];
    if (op == kMode && word[1] == kLocalSize) size = uint64_t{word[2]} * word[3] * word[4];
    if (op == kModeId && word[1] == kLocalSizeId) axes = word + 2;
    if (op == kDecorate && word[1] == kBuiltIn && word[2] == kWorkgroupSize) decorated = word[0];
    if (op == kConstant || op == kSpecConstant) values.emplace(word[1], word[2]);
    if ((op == kComposite || op == kSpecComposite) && word[1] == decorated) axes = word + 2;
    if (op != kDecorate || word[1] != kSpecId) continue;
    for (const VkSpecializationMapEntry& entry : shader.constants) {
      if (entry.constantID == word[2])
        std::memcpy(&values[word[0]], &shader.values[entry.offset], entry.size);
    }
  }
  return axes ? values[axes[0]] * values[axes[1]] * values[axes[2]] : size;
}

VkResult build(const Shader& shader, VkPipelineCreateFlags flags, VkPipeline* pipeline) {
  const VkShaderModuleCreateInfo code{TYPE(SHADER_MODULE_CREATE_INFO), nullptr, 0,
                                      shader.code.size() * 4, shader.code.data()};
  VkShaderModule module;
  if (const VkResult result = NEXT(CreateShaderModule)(device, &code, nullptr, &module))
    return result;
  const VkSpecializationInfo constants{static_cast<uint32_t>(shader.constants.size()),
                                       shader.constants.data(), shader.values.size(),
                                       shader.values.data()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO), nullptr, shader.subgroup};
  VkComputePipelineCreateInfo info{TYPE(COMPUTE_PIPELINE_CREATE_INFO), nullptr, flags};
  info.stage = {TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO),
                shader.subgroup ? &subgroup : nullptr,
                shader.flags,
                VK_SHADER_STAGE_COMPUTE_BIT,
                module,
                "main",
                &constants};
  info.layout = shader.layout;
  const VkResult result =
      NEXT(CreateComputePipelines)(device, VK_NULL_HANDLE, 1, &info, nullptr, pipeline);
  NEXT(DestroyShaderModule)(device, module, nullptr);
  return result;
}

// Lines of a name, a tab and a number; then each of the driver's listings, after "=== NAME".
void describe(VkPipeline pipeline, std::ostream& file) {
  const VkPipelineExecutableInfoKHR which{TYPE(PIPELINE_EXECUTABLE_INFO_KHR), nullptr, pipeline, 0};
  uint32_t count = 0;
  NEXT(GetPipelineExecutableStatisticsKHR)(device, &which, &count, nullptr);
  std::vector<VkPipelineExecutableStatisticKHR> figures(count,
                                                        {TYPE(PIPELINE_EXECUTABLE_STATISTIC_KHR)});
  NEXT(GetPipelineExecutableStatisticsKHR)(device, &which, &count, figures.data());
  for (const auto& [type, next, name, description, format, value] : figures) {
    file << name << '\t';
    if (format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR) {
      file << value.f64 << '\n';
    } else {
      file << (format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR ? value.b32 : value.i64)
           << '\n';
    }
  }
  const auto list = NEXT(GetPipelineExecutableInternalRepresentationsKHR);
  list(device, &which, &count, nullptr);
  std::vector<VkPipelineExecutableInternalRepresentationKHR> listings(
      count, {TYPE(PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR)});
  list(device, &which, &count, listings.data());
  std::vector<std::string> texts(count);
  for (uint32_t i = 0; i < count; ++i)
    listings[i].pData = texts[i].append(listings[i].dataSize + 1, '\0').data();
  list(device, &which, &count, listings.data());
  for (uint32_t i = 0; i < count; ++i)
    file << "\n=== " << listings[i].name << '\n' << texts[i].c_str();
}

void compile_once(const Shader& shader) {
  const std::string path =
      std::string(std::getenv("STATISTICS_FOLDER")) + "/" + shader.key + ".txt";
  if (std::strstr(std::getenv("STATISTICS_SKIP"), shader.key.c_str()) ||
      std::filesystem::exists(path))
    return;
  VkPipeline pipeline = VK_NULL_HANDLE;
  const VkResult result = build(shader,
                                VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                                    VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR,
                                &pipeline);
  if (result != VK_SUCCESS || !pipeline) {
    std::fprintf(stderr, "a shader does not compile: VkResult %d\n", result);
    _exit(1);
  }
  std::ostringstream text;
  describe(pipeline, text);
  NEXT(DestroyPipeline)(device, pipeline, nullptr);
  const std::string partial = path + "." + std::to_string(getpid());
  std::ofstream(partial) << text.str();
  std::filesystem::rename(partial, path);
}

void trace(const std::string& line) {
  static std::ofstream file(std::getenv("STATISTICS_TRACE"));
  file << line << std::endl;
}

VkResult CreateInstance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                        VkInstance* made) {
  find_on_instance =
      next_layer<VkLayerInstanceCreateInfo>(info->pNext, TYPE(LOADER_INSTANCE_CREATE_INFO))
          .pfnNextGetInstanceProcAddr;
  const auto create =
      reinterpret_cast<PFN_vkCreateInstance>(find_on_instance(nullptr, "vkCreateInstance"));
  const VkResult result = create(info, allocator, made);
  instance = *made;
  return result;
}

VkResult CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo* given,
                      const VkAllocationCallbacks* allocator, VkDevice* made) {
  find_on_device =
      next_layer<VkLayerDeviceCreateInfo>(given->pNext, TYPE(LOADER_DEVICE_CREATE_INFO))
          .pfnNextGetDeviceProcAddr;
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
      TYPE(PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR),
      const_cast<void*>(given->pNext), VK_TRUE};
  std::vector<const char*> extensions(
      given->ppEnabledExtensionNames,
      given->ppEnabledExtensionNames + given->enabledExtensionCount);
  extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  VkDeviceCreateInfo info = *given;
  info.pNext = &feature;
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  const auto create =
      reinterpret_cast<PFN_vkCreateDevice>(find_on_instance(instance, "vkCreateDevice"));
  const VkResult result = create(gpu, &info, allocator, made);
  device = *made;
  return result;
}

VkResult CreateShaderModule(VkDevice, const VkShaderModuleCreateInfo* info,
                            const VkAllocationCallbacks* allocator, VkShaderModule* made) {
  const std::lock_guard lock(mutex);
  const VkResult result = NEXT(CreateShaderModule)(device, info, allocator, made);
  if (result == VK_SUCCESS) modules[*made].assign(info->pCode, info->pCode + info->codeSize / 4);
  return result;
}

Shader shader_of(const VkComputePipelineCreateInfo& info) {
  Shader shader;
  shader.code = modules.at(info.stage.module);
  shader.flags = info.stage.flags;
  shader.layout = info.layout;
  uint64_t key = XXH3_64bits(shader.code.data(), shader.code.size() * 4);
  if (const auto* given = info.stage.pSpecializationInfo; given && given->dataSize != 0) {
    shader.constants.assign(given->pMapEntries, given->pMapEntries + given->mapEntryCount);
    shader.values.assign(static_cast<const char*>(given->pData), given->dataSize);
    key = XXH3_64bits_withSeed(given->pData, given->dataSize, key);
  }
  if (const auto* required = chained<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
          info.stage.pNext, TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO))) {
    shader.subgroup = required->requiredSubgroupSize;
  }
  shader.key = std::to_string(key) + (shader.subgroup ? "-" + std::to_string(shader.subgroup) : "");
  return shader;
}

VkResult CreateComputePipelines(VkDevice, VkPipelineCache, uint32_t count,
                                const VkComputePipelineCreateInfo* infos,
                                const VkAllocationCallbacks*, VkPipeline* made) {
  const std::lock_guard lock(mutex);
  for (uint32_t i = 0; i < count; ++i) {
    Shader empty{"", kEmptyShader};
    empty.layout = infos[i].layout;
    if (const VkResult result = build(empty, 0, &made[i])) return result;
    shaders[made[i]] = shader_of(infos[i]);
    if (std::getenv("STATISTICS_ALL")) compile_once(shaders[made[i]]);
  }
  return VK_SUCCESS;
}

// An empty shader has none, and Mali's driver crashes if it is asked for them.
VkResult GetPipelineExecutableStatisticsKHR(VkDevice, const VkPipelineExecutableInfoKHR*,
                                            uint32_t* count, VkPipelineExecutableStatisticKHR*) {
  *count = 0;
  return VK_SUCCESS;
}

void CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint, VkPipeline pipeline) {
  const std::lock_guard lock(mutex);
  bound[commands] = pipeline;
}

void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  const std::lock_guard lock(mutex);
  const Shader& shader = shaders.at(bound.at(commands));
  trace(shader.key + " " + std::to_string(workgroup_size(shader) * x * y * z));
  compile_once(shader);
}

void CmdPipelineBarrier(VkCommandBuffer, VkPipelineStageFlags, VkPipelineStageFlags,
                        VkDependencyFlags, uint32_t, const VkMemoryBarrier*, uint32_t,
                        const VkBufferMemoryBarrier*, uint32_t, const VkImageMemoryBarrier*) {
  const std::lock_guard lock(mutex);
  trace("barrier");
}

#define HOOK(function) \
  if (!std::strcmp(name, "vk" #function)) return reinterpret_cast<PFN_vkVoidFunction>(function);

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice given, const char* name) {
  HOOK(GetDeviceProcAddr)
  HOOK(CreateShaderModule)
  HOOK(CreateComputePipelines)
  HOOK(GetPipelineExecutableStatisticsKHR)
  HOOK(CmdBindPipeline)
  HOOK(CmdDispatch)
  HOOK(CmdPipelineBarrier)
  return find_on_device(given, name);
}

PFN_vkVoidFunction GetInstanceProcAddr(VkInstance given, const char* name) {
  HOOK(GetInstanceProcAddr)
  HOOK(GetDeviceProcAddr)
  HOOK(CreateInstance)
  HOOK(CreateDevice)
  return find_on_instance ? find_on_instance(given, name) : nullptr;
}

}  // namespace

extern "C" VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface* loader) {
  loader->loaderLayerInterfaceVersion = 2;
  loader->pfnGetInstanceProcAddr = GetInstanceProcAddr;
  loader->pfnGetDeviceProcAddr = GetDeviceProcAddr;
  return VK_SUCCESS;
}
