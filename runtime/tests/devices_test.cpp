// The target that each kind of GPU gets, through the C API and on the null driver.
#include <cstring>
#include <map>
#include <set>

#include "null_vulkan.h"
#include "saved_program.h"
#include "vulkan/features.h"

namespace vkd {
namespace {

constexpr auto kIntegrated = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
constexpr auto kDiscrete = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
constexpr const char* kControls = "VK_KHR_shader_float_controls";
constexpr const char* kIdentity = "VK_KHR_driver_properties";
constexpr const char* kAddresses = "VK_KHR_buffer_device_address";
constexpr const char* kHalves = "VK_KHR_shader_float16_int8";

// It has each feature that its version or its extensions have a struct for.
struct Gpu {
  const char* name;
  VkPhysicalDeviceType type;
  uint32_t minor;
  VkDriverId driver;
  uint32_t subgroup, invocations, shared_kib, buffers;
  std::vector<const char*> extensions;
  const char* target;
  uint32_t vendor, chip;

  uint32_t version() const { return VK_MAKE_API_VERSION(0, 1, minor, 0); }
  bool has(uint32_t core, std::string_view extension) const {
    return version() >= core || std::count(extensions.begin(), extensions.end(), extension);
  }
};

// Typical of each family and its driver. They are not copied from the reports of single devices.
// clang-format off
const Gpu kGpus[] = {
  {"Adreno 620", kIntegrated, 1, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 64, 1024, 32, 24, {kControls, kIdentity, kHalves}, "adreno6", 0x5143, 0x06020001},
  {"Adreno 660", kIntegrated, 1, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 64, 1024, 32, 1 << 19, {kControls, kIdentity, kHalves, kAddresses}, "adreno6", 0x5143, 0x06060001},
  {"Adreno 630, old driver", kIntegrated, 1, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 64, 1024, 32, 24, {}, "portable", 0x5143, 0x06030001},
  {"Adreno 740", kIntegrated, 3, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 64, 1024, 32, 1 << 19, {}, "adreno7", 0x5143, 0x43050A01},
  {"Adreno 840", kIntegrated, 4, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 64, 1024, 32, 1 << 19, {}, "adreno7", 0x5143, 0x44050A31},
  {"Mali-G52", kIntegrated, 1, VK_DRIVER_ID_ARM_PROPRIETARY, 8, 384, 32, 35, {kControls, kIdentity, kHalves}, "mali", 0x13B5, 0},
  {"Mali-G72, old driver", kIntegrated, 1, VK_DRIVER_ID_ARM_PROPRIETARY, 0, 384, 32, 35, {}, "portable", 0x13B5, 0},
  {"Mali-G78", kIntegrated, 1, VK_DRIVER_ID_ARM_PROPRIETARY, 16, 512, 32, 500000, {kControls, kIdentity, kHalves, kAddresses}, "mali", 0x13B5, 0},
  {"Mali-G720", kIntegrated, 3, VK_DRIVER_ID_ARM_PROPRIETARY, 16, 1024, 32, 500000, {}, "mali", 0x13B5, 0},
  {"PowerVR GE8320", kIntegrated, 1, VK_DRIVER_ID_IMAGINATION_PROPRIETARY, 1, 512, 16, 36, {kControls, kIdentity}, "powervr", 0x1010, 0},
  {"Xclipse 940", kIntegrated, 3, VK_DRIVER_ID_SAMSUNG_PROPRIETARY, 64, 1024, 32, 1 << 20, {}, "amd-integrated", 0x144D, 0},
  {"V3D 7.1", kIntegrated, 3, VK_DRIVER_ID_MESA_V3DV, 16, 256, 16, 8, {}, "videocore", 0x14E4, 0},
  {"Apple M1", kIntegrated, 2, VK_DRIVER_ID_MOLTENVK, 32, 1024, 32, 31, {"VK_KHR_portability_subset"}, "apple", 0x106B, 0},
  {"Intel Iris Xe", kIntegrated, 3, VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, 32, 1024, 64, 65535, {}, "intel", 0x8086, 0},
  {"Intel Arc A770", kDiscrete, 3, VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, 32, 1024, 32, 200, {}, "intel-discrete", 0x8086, 0},
  {"Radeon RX 6800", kDiscrete, 3, VK_DRIVER_ID_MESA_RADV, 64, 1024, 64, 1 << 23, {}, "amd", 0x1002, 0},
  {"GeForce GTX 1060, old driver", kDiscrete, 1, VK_DRIVER_ID_NVIDIA_PROPRIETARY, 32, 1024, 48, 1 << 20, {kControls, kIdentity}, "nvidia", 0x10DE, 0},
  {"GeForce RTX 4090", kDiscrete, 4, VK_DRIVER_ID_NVIDIA_PROPRIETARY, 32, 1024, 48, 1 << 20, {}, "nvidia", 0x10DE, 0},
  {"Radeon 780M", kIntegrated, 3, VK_DRIVER_ID_AMD_PROPRIETARY, 64, 1024, 32, 1 << 20, {}, "amd-integrated", 0x1002, 0},
  {"Radeon RX 7900", kDiscrete, 3, VK_DRIVER_ID_AMD_PROPRIETARY, 64, 1024, 32, 1 << 20, {}, "amd", 0x1002, 0},
  {"Adreno X1-85", kIntegrated, 3, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 64, 1024, 32, 1 << 19, {}, "adreno7", 0x4D4F4351, 0x36334330},
  {"Another vendor's integrated GPU", kIntegrated, 3, VK_DRIVER_ID_VERISILICON_PROPRIETARY, 16, 1024, 32, 64, {}, "mobile", 0x10002, 0},
  {"Another vendor's discrete GPU", kDiscrete, 3, VK_DRIVER_ID_VERISILICON_PROPRIETARY, 32, 1024, 32, 64, {}, "desktop", 0x10002, 0},
};
// clang-format on

const Gpu* gpu;
Features opened_with;

void get_described(VkPhysicalDevice, VkPhysicalDeviceProperties* properties) {
  *properties = {};
  properties->apiVersion = gpu->version();
  properties->deviceType = gpu->type;
  properties->vendorID = gpu->vendor;
  properties->deviceID = gpu->chip;
  std::strcpy(properties->deviceName, gpu->name);
  VkPhysicalDeviceLimits& limits = properties->limits;
  limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] = gpu->invocations;
  limits.maxComputeSharedMemorySize = gpu->shared_kib << 10;
  limits.maxPerStageDescriptorStorageBuffers = gpu->buffers;
  limits.maxStorageBufferRange = 128 << 20;
  limits.maxTexelBufferElements = gpu->vendor == 0x5143 ? 1 << 27 : 65536;
}

template <typename Function>
Function from_null_driver(const char* name) {
  return reinterpret_cast<Function>(null_vulkan(nullptr, name));
}

void get_described_chain(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  from_null_driver<PFN_vkGetPhysicalDeviceProperties2>("vkGetPhysicalDeviceProperties2")(device,
                                                                                         all);
  get_described(device, &all->properties);
  for (auto* link = static_cast<VkBaseOutStructure*>(all->pNext); link; link = link->pNext) {
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES) {
      reinterpret_cast<VkPhysicalDeviceSubgroupProperties*>(link)->subgroupSize = gpu->subgroup;
    } else if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES) {
      EXPECT_TRUE(gpu->has(VK_API_VERSION_1_2, kIdentity));
      reinterpret_cast<VkPhysicalDeviceDriverProperties*>(link)->driverID = gpu->driver;
    } else if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES) {
      EXPECT_TRUE(gpu->has(VK_API_VERSION_1_2, kControls));
    }
  }
}

void get_described_features(VkPhysicalDevice, VkPhysicalDeviceFeatures2* all) {
  for (auto* link = static_cast<VkBaseOutStructure*>(all->pNext); link; link = link->pNext) {
    for (const Feature& each : kFeatures) {
      if (each.type != link->sType) continue;
      EXPECT_TRUE(gpu->has(each.core, each.extension)) << each.name;
      reinterpret_cast<VkBool32*>(link + 1)[each.flag] = VK_TRUE;
    }
  }
}

VkResult list_described(VkPhysicalDevice, const char*, uint32_t* count, VkExtensionProperties* to) {
  *count = static_cast<uint32_t>(gpu->extensions.size());
  for (uint32_t i = 0; to && i < *count; ++i) std::strcpy(to[i].extensionName, gpu->extensions[i]);
  return VK_SUCCESS;
}

VkResult open_described(VkPhysicalDevice device, const VkDeviceCreateInfo* info,
                        const VkAllocationCallbacks* allocator, VkDevice* handle) {
  for (uint32_t i = 0; i < info->enabledExtensionCount; ++i) {
    EXPECT_TRUE(gpu->has(UINT32_MAX, info->ppEnabledExtensionNames[i]));
  }
  opened_with = enabled_features(*info, std::min(gpu->version(), VK_API_VERSION_1_2));
  return from_null_driver<PFN_vkCreateDevice>("vkCreateDevice")(device, info, allocator, handle);
}

PFN_vkVoidFunction find_on_described(VkDevice, const char* name) {
  const std::string address =
      gpu->minor < 2 ? "vkGetBufferDeviceAddressKHR" : "vkGetBufferDeviceAddress";
  if (!std::strstr(name, "DeviceAddress")) return null_vulkan(nullptr, name);
  return name == address ? null_vulkan(nullptr, "vkGetBufferDeviceAddress") : nullptr;
}

PFN_vkVoidFunction described_vulkan(VkInstance instance, const char* name) {
#define VKD_HOOK(wanted, function) \
  if (std::strcmp(name, "vk" #wanted) == 0) return reinterpret_cast<PFN_vkVoidFunction>(function)
  VKD_HOOK(GetPhysicalDeviceProperties, get_described);
  VKD_HOOK(GetPhysicalDeviceProperties2, get_described_chain);
  VKD_HOOK(GetPhysicalDeviceFeatures2, get_described_features);
  VKD_HOOK(EnumerateDeviceExtensionProperties, list_described);
  VKD_HOOK(CreateDevice, open_described);
  VKD_HOOK(GetDeviceProcAddr, find_on_described);
#undef VKD_HOOK
  return null_vulkan(instance, name);
}

vkd_load_options options_for(const Gpu& described, const char* target = nullptr) {
  gpu = &described;
  vkd_load_options options = strict_options();
  options.self_check = VKD_OFF;  // the null driver computes nothing
  options.get_instance_proc_addr = reinterpret_cast<void (*)()>(described_vulkan);
  options.target = target;
  return options;
}

std::string load_refusal(const vkd_load_options& options) {
  vkd_module* module = nullptr;
  EXPECT_NE(vkd_load_file(kSavedProgram.c_str(), &options, &module), VKD_OK);
  return vkd_last_error();
}

TEST(Gpus, EachGetsItsTargetAndIsOpenedWithWhatItHas) {
  for (const Gpu& each : kGpus) {
    SCOPED_TRACE(each.name);
    const Module module = load(options_for(each), kRoot / "vkdelegate/tools/probe.vkd");
    EXPECT_STREQ(info_about(module).target, each.target);
    int64_t driver = -1;
    ASSERT_EQ(vkd_get_device_property(module.get(), "driverID", &driver), VKD_OK);
    EXPECT_EQ(driver, each.has(VK_API_VERSION_1_2, kIdentity) ? each.driver : 0);
    Features expected;
    if (each.has(VK_API_VERSION_1_2, kControls)) expected.insert("shaderFloatControls");
    if (each.has(VK_API_VERSION_1_2, kAddresses)) expected.insert("bufferDeviceAddress");
    if (each.has(VK_API_VERSION_1_2, kHalves)) expected.insert("shaderFloat16");
    EXPECT_EQ(opened_with, expected);
  }
}

TEST(Gpus, TheFirstFormatsTargetsStillNeedVulkan12) {
  EXPECT_EQ(load_refusal(options_for(kGpus[0], "swiftshader")),
            "Adreno 620 cannot run target 'swiftshader' (spirvVersion is 1.3, below 1.5)");
  EXPECT_STREQ(info_about(load(options_for(kGpus[0]))).target, "portable");
  EXPECT_STREQ(info_about(load(options_for(kGpus[3], "swiftshader"))).target, "swiftshader");
}

TEST(Gpus, OneWithVulkan10IsToldSo) {
  const Gpu old{"Adreno 506", kIntegrated, 0, VK_DRIVER_ID_QUALCOMM_PROPRIETARY, 0, 512, 32, 24};
  EXPECT_EQ(load_refusal(options_for(old)).find("Adreno 506 has only Vulkan 1.0"), 0u);

  vkd_load_options options = options_for(old);
  const PFN_vkGetInstanceProcAddr old_loader = [](VkInstance instance, const char* name) {
    const PFN_vkCreateInstance refuse = [](auto...) { return VK_ERROR_INCOMPATIBLE_DRIVER; };
    if (std::strcmp(name, "vkCreateInstance") != 0) return null_vulkan(instance, name);
    return reinterpret_cast<PFN_vkVoidFunction>(refuse);
  };
  options.get_instance_proc_addr = reinterpret_cast<void (*)()>(old_loader);
  EXPECT_EQ(load_refusal(options).find("this system has only Vulkan 1.0"), 0u);
}

TEST(EnabledFeatures, CountInEitherStructAndOnlyWithTheirExtension) {
  auto summary = blank<VkPhysicalDeviceVulkan12Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  summary.shaderFloat16 = summary.shaderInt8 = VK_TRUE;
  auto own = blank<VkPhysicalDeviceBufferDeviceAddressFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES);
  own.bufferDeviceAddress = VK_TRUE;
  own.pNext = &summary;
  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = &own;
  EXPECT_EQ(enabled_features(info, VK_API_VERSION_1_2),
            (Features{"shaderFloatControls", "bufferDeviceAddress", "shaderFloat16"}));
  EXPECT_EQ(enabled_features(info, VK_API_VERSION_1_1), Features{});
  info.enabledExtensionCount = 1;
  info.ppEnabledExtensionNames = &kAddresses;
  EXPECT_EQ(enabled_features(info, VK_API_VERSION_1_1), Features{"bufferDeviceAddress"});
}

TEST(EnabledFeatures, MatricesNeedAllTheirParts) {
  Features all;
  for (const Feature& each : kFeatures) all.insert(each.name);
  FeatureChain chain(all, VK_TRUE);
  const std::vector<const char*> extensions = extensions_for(all, VK_API_VERSION_1_2);
  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = chain.first();
  EXPECT_FALSE(has_all_for_matrices(enabled_features(info, VK_API_VERSION_1_2)));
  ASSERT_EQ(extensions.size(), 3u);
  info.enabledExtensionCount = 3;
  info.ppEnabledExtensionNames = extensions.data();
  EXPECT_EQ(enabled_features(info, VK_API_VERSION_1_2), all);
  EXPECT_TRUE(has_all_for_matrices(all));
  all.erase("shaderFloat16");
  EXPECT_FALSE(has_all_for_matrices(all));
}

}  // namespace
}  // namespace vkd
