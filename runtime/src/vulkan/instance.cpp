#include "vulkan/instance.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "vulkan/advice.h"
#include "vulkan/listener.h"
#include "vulkan/matrices.h"
#include "vulkan/validation.h"

namespace vkd {
namespace {

// The version that the runtime's own instance asks for.
constexpr uint32_t kOwnVersion = VK_API_VERSION_1_2;

// Spelled out, since Ubuntu 22.04's headers lack them.
constexpr char kPortability[] = "VK_KHR_portability_enumeration";
constexpr VkInstanceCreateFlags kEnumeratePortability = 1;

bool has_extension(const std::vector<VkExtensionProperties>& extensions, const char* name) {
  return std::any_of(extensions.begin(), extensions.end(), [&](const auto& extension) {
    return std::strcmp(extension.extensionName, name) == 0;
  });
}

[[noreturn]] void no_driver() {
  fail(VKD_NO_DEVICE, "no Vulkan 1.1 driver was found; ", advice::kDriver,
       ", and check VK_ICD_FILENAMES if it is set");
}

std::string only_1_0(std::string_view what) {
  return concat(what, " has only Vulkan 1.0, and vkdelegate needs 1.1; a newer driver may have it");
}

[[noreturn]] void no_layer() {
  fail(VKD_UNSUPPORTED, "VKD_VALIDATE needs ", kValidationLayer, " (", advice::kLayer, ")");
}

VKAPI_ATTR VkBool32 VKAPI_CALL
on_validation_message(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                      const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  try {
    Listener::tell_latest(concat("validation: ", data->pMessage));
  } catch (...) {  // nothing may unwind through the driver
  }
  return VK_FALSE;
}

// lavapipe silently ends an invocation's loops after this many iterations in all. Mesa 22.3 has
// that counter and 25.0.7 has not; the releases between are taken to have it. A driver that only
// passes commands on to lavapipe shows its name, but not its version.
int64_t max_loop_iterations(const VkPhysicalDeviceProperties& device, VkDriverId driver) {
  const bool is_cured = driver == VK_DRIVER_ID_MESA_LLVMPIPE &&
                        device.driverVersion >= VK_MAKE_API_VERSION(0, 25, 0, 7);
  return std::strstr(device.deviceName, "llvmpipe") && !is_cured ? 65535 : INT64_MAX;
}

DeviceDescription describe(const InstanceFunctions& vk, const PhysicalDevice& physical,
                           const Extensions& extensions) {
  auto all = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
  const auto ask_for = [&](auto& part) { part.pNext = std::exchange(all.pNext, &part); };
  auto subgroup = blank<VkPhysicalDeviceSubgroupProperties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  ask_for(subgroup);
  auto maintenance = blank<VkPhysicalDeviceMaintenance3Properties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
  ask_for(maintenance);
  auto driver =
      blank<VkPhysicalDeviceDriverProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
  if (physical.version >= VK_API_VERSION_1_2 || extensions.count("VK_KHR_driver_properties"))
    ask_for(driver);
  auto floats = blank<VkPhysicalDeviceFloatControlsProperties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES);
  if (physical.features.count("shaderFloatControls")) ask_for(floats);
  auto buffers = blank<VkPhysicalDeviceMaintenance4PropertiesKHR>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR);
  buffers.maxBufferSize = INT64_MAX;
  if (extensions.count("VK_KHR_maintenance4")) ask_for(buffers);
  auto dots = blank<VkPhysicalDeviceShaderIntegerDotProductProperties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
  if (physical.features.count("shaderIntegerDotProduct")) ask_for(dots);
  vk.GetPhysicalDeviceProperties2(physical.handle, &all);

  const VkPhysicalDeviceProperties& basic = all.properties;
  const VkPhysicalDeviceLimits& limits = basic.limits;
  const auto in_subgroups = [&](VkSubgroupFeatureFlags operation) {
    return (subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
           (subgroup.supportedOperations & operation);
  };
  DeviceDescription device;
  device.name = basic.deviceName;
  device.driver = driver.driverName;
  // Mesa's software driver calls itself after its OpenGL sibling; users know it as lavapipe.
  if (driver.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) device.driver = "lavapipe";
  if (driver.driverInfo[0]) list_item(device.driver, driver.driverInfo);
  device.driver_identity =
      concat(basic.vendorID, " ", basic.deviceID, " ", basic.driverVersion, " ");
  device.driver_identity.append(std::begin(basic.pipelineCacheUUID),
                                std::end(basic.pipelineCacheUUID));
  device.type = static_cast<vkd_device_type>(basic.deviceType);
  device.properties = {
      {"deviceType", basic.deviceType},
      {"vendorID", basic.vendorID},
      {"deviceID", basic.deviceID},
      {"driverID", driver.driverID},
      {"driverVersion", basic.driverVersion},
      // The latest that a shader may have, as its header spells it.
      {"spirvVersion", physical.version < VK_API_VERSION_1_2   ? 0x10300
                       : physical.version < VK_API_VERSION_1_3 ? 0x10500
                                                               : 0x10600},
      {"subgroupSize", subgroup.subgroupSize},
      {"subgroupShuffle", in_subgroups(VK_SUBGROUP_FEATURE_SHUFFLE_BIT)},
      {"subgroupQuad", in_subgroups(VK_SUBGROUP_FEATURE_QUAD_BIT)},
      {"shaderSignedZeroInfNanPreserveFloat32", floats.shaderSignedZeroInfNanPreserveFloat32},
      {"shaderSignedZeroInfNanPreserveFloat16", floats.shaderSignedZeroInfNanPreserveFloat16},
      {"integerDotProduct4x8BitPackedSignedAccelerated",
       dots.integerDotProduct4x8BitPackedSignedAccelerated},
      // A shader may put all its invocations along x, which has a limit of its own.
      {"maxComputeWorkGroupInvocations",
       std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])},
      {"maxComputeSharedMemorySize", limits.maxComputeSharedMemorySize},
      {"maxPerStageDescriptorStorageBuffers", limits.maxPerStageDescriptorStorageBuffers},
      {"maxStorageBufferRange", limits.maxStorageBufferRange},
      {"maxTexelBufferElements", limits.maxTexelBufferElements},
      {"maxLoopIterations", max_loop_iterations(basic, driver.driverID)},
      // Each allocation is one buffer.
      {"maxMemoryAllocationSize",
       static_cast<int64_t>(std::min<uint64_t>(
           {maintenance.maxMemoryAllocationSize, buffers.maxBufferSize, INT64_MAX}))},
  };
  for (const Feature& each : kFeatures) {
    device.properties[each.name] = physical.features.count(each.name) != 0;
  }
  return device;
}

}  // namespace

std::string environment(const char* name) {
#ifdef _WIN32
  // getenv() would answer in the ANSI code page, which lacks the letters of many users' names.
  const wchar_t* value = _wgetenv(std::filesystem::path(name).c_str());
  return value ? std::filesystem::path(value).u8string() : "";
#else
  const char* value = std::getenv(name);
  return value ? value : "";
#endif
}

Instance::Instance(PFN_vkGetInstanceProcAddr find, std::optional<vkd_vulkan_device> lent)
    : borrowed(lent) {
  const bool uses_loader = !find;
  if (uses_loader) find = open_loader();
  if (borrowed) {
    verify_borrowed(*borrowed);
    load_functions(find, borrowed->instance, false);
    add_if_usable(borrowed->physical_device);
    if (!devices.empty()) return;
    fail(VKD_UNSUPPORTED, "vulkan_device needs Vulkan 1.1, and a queue family that can compute");
  }
  const bool validate = environment("VKD_VALIDATE") == "1";
  create(find, validate);
  if (uses_loader) keep_drivers_loaded();
  if (validate) listen_to_validation();
  add_all();
}

void Instance::add_all() {
  const auto query = [&](uint32_t* count, VkPhysicalDevice* items) {
    const VkResult result = vk.EnumeratePhysicalDevices(handles_.instance, count, items);
    if (result == VK_ERROR_INITIALIZATION_FAILED) no_driver();
    return result;
  };
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>("list devices", query)) {
    if (handle) add_if_usable(handle);
  }
  if (devices.empty() && !too_old.empty()) fail(VKD_NO_DEVICE, too_old);
  if (devices.empty()) no_driver();
}

Instance::Handles::~Handles() {
  if (messenger) vk.DestroyDebugUtilsMessengerEXT(instance, messenger, nullptr);
  if (is_owned && vk.DestroyInstance) vk.DestroyInstance(instance, nullptr);
}

void Instance::create(PFN_vkGetInstanceProcAddr find, bool validate) {
#define VKD_FIND(instance, name) \
  reinterpret_cast<PFN_vk##name>(required(find(instance, "vk" #name), "vk" #name))
  const auto offered_by = [&](const char* layer) {
    return enumerate<VkExtensionProperties>("list extensions", [&](uint32_t* count, auto items) {
      const VkResult result =
          VKD_FIND(nullptr, EnumerateInstanceExtensionProperties)(layer, count, items);
      if (result == VK_ERROR_LAYER_NOT_PRESENT && layer) no_layer();
      return result;
    });
  };

  auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "vkdelegate";
  application.apiVersion = kOwnVersion;
  auto info = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;

  std::vector<const char*> extensions;
  // MoltenVK is hidden from an instance that does not ask for it.
  if (has_extension(offered_by(nullptr), kPortability)) {
    extensions.push_back(kPortability);
    info.flags = kEnumeratePortability;
  }
  ValidationRequest request;
  if (validate) {
    request.add_to(info, extensions);
    if (has_extension(offered_by(kValidationLayer), kLayerSettings)) request.add_settings();
  }
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = VKD_FIND(nullptr, CreateInstance)(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    // A loader of Vulkan 1.0 lacks this function, and refuses any later version.
    if (!find(nullptr, "vkEnumerateInstanceVersion")) fail(VKD_NO_DEVICE, only_1_0("this system"));
    no_driver();
  }
  if (result == VK_ERROR_LAYER_NOT_PRESENT) no_layer();
  check(result, "create an instance");
  check_given(instance != VK_NULL_HANDLE, "create an instance");
  handles_.is_owned = true;
  load_functions(find, instance, validate);
}

void Instance::load_functions(PFN_vkGetInstanceProcAddr find, VkInstance instance, bool validate) {
  handles_.instance = instance;
#define VKD_LOAD(name) vk.name = VKD_FIND(instance, name);
  VKD_CORE_INSTANCE_FUNCTIONS(VKD_LOAD)
  if (validate) {
    VKD_VALIDATION_FUNCTIONS(VKD_LOAD)
  }
#undef VKD_LOAD
#undef VKD_FIND
  vk.GetInstanceProcAddr = find;
}

void Instance::listen_to_validation() {
  auto info = blank<VkDebugUtilsMessengerCreateInfoEXT>(
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
  info.messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  info.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
  info.pfnUserCallback = on_validation_message;
  handles_.messenger =
      obtain<VkDebugUtilsMessengerEXT>("listen to the validation layer", [&](auto* made) {
        return vk.CreateDebugUtilsMessengerEXT(handles_.instance, &info, nullptr, made);
      });
}

void Instance::add_if_usable(VkPhysicalDevice handle) {
  VkPhysicalDeviceProperties properties;
  vk.GetPhysicalDeviceProperties(handle, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_1) {
    too_old = only_1_0(properties.deviceName);
    return;
  }

  const auto families =
      enumerate<VkQueueFamilyProperties>("list queues", [&](uint32_t* count, auto items) {
        vk.GetPhysicalDeviceQueueFamilyProperties(handle, count, items);
        return VK_SUCCESS;
      });
  const auto family = std::find_if(families.begin(), families.end(), [&](const auto& candidate) {
    const auto index = static_cast<size_t>(&candidate - families.data());
    return (candidate.queueFlags & VK_QUEUE_COMPUTE_BIT) &&
           (!borrowed || index == borrowed->queue_family);
  });
  if (family == families.end()) return;

  const auto listed =
      enumerate<VkExtensionProperties>("list extensions", [&](uint32_t* count, auto items) {
        return vk.EnumerateDeviceExtensionProperties(handle, nullptr, count, items);
      });
  Extensions extensions;
  for (const VkExtensionProperties& each : listed) extensions.insert(each.extensionName);
  // What a device has beyond its instance's version may not be used.
  const uint32_t version =
      std::min(properties.apiVersion, borrowed ? borrowed->api_version : kOwnVersion);
  Features features = offered_features(vk, handle, version, extensions);
  if (borrowed) features = usable_features(*borrowed, version, features);
  std::vector<std::string> matrices;
  if (has_all_for_matrices(features)) matrices = matrix_properties(vk, handles_.instance, handle);
  if (matrices.empty()) drop_those_for_matrices(features);
  devices.push_back({handle, static_cast<uint32_t>(family - families.begin()),
                     extensions.count("VK_KHR_portability_subset") != 0, version, features,
                     family->timestampValidBits, properties.limits.timestampPeriod * 1e-9});
  descriptions.push_back(describe(vk, devices.back(), extensions));
  auto& values = descriptions.back().properties;
  values["apiVersion"] = borrowed ? version : properties.apiVersion;
  for (const std::string& name : matrices) values[name] = 1;
}

}  // namespace vkd
