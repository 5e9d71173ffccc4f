#include "vulkan/vulkan_api.h"

#include <vector>

#include "error.h"
#include "vulkan/advice.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif
#ifdef __GLIBC__
#include <link.h>
#endif

namespace vkd {
namespace {

#ifdef __APPLE__
// dlopen does not look in Homebrew's folders, or for frameworks. MoltenVK also works by itself.
constexpr const char* kLoaders[] = {"libvulkan.1.dylib",
                                    "@executable_path/../Frameworks/libvulkan.1.dylib",
                                    "/opt/homebrew/lib/libvulkan.1.dylib",
                                    "/usr/local/lib/libvulkan.1.dylib",
                                    "@rpath/vulkan.framework/vulkan",
                                    "/Library/Frameworks/vulkan.framework/vulkan",
                                    "libMoltenVK.dylib",
                                    "/opt/homebrew/lib/libMoltenVK.dylib",
                                    "/usr/local/lib/libMoltenVK.dylib",
                                    "@rpath/MoltenVK.framework/MoltenVK",
                                    "/Library/Frameworks/MoltenVK.framework/MoltenVK"};
#elif !defined(_WIN32)
constexpr const char* kLoaders[] = {"libvulkan.so.1", "libvulkan.so"};
#endif

void* find_entry_point() {
#ifdef _WIN32
  const HMODULE library = LoadLibraryExA("vulkan-1.dll", nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (library) return reinterpret_cast<void*>(GetProcAddress(library, "vkGetInstanceProcAddr"));
#else
  for (const char* name : kLoaders) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
      return dlsym(library, "vkGetInstanceProcAddr");
    }
  }
#endif
  return nullptr;
}

}  // namespace

PFN_vkGetInstanceProcAddr open_loader() {
  static void* const entry_point = find_entry_point();
  if (!entry_point) {
    fail(VKD_NO_DEVICE, "the Vulkan loader was not found; ", advice::kLoader);
  }
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry_point);
}

void keep_drivers_loaded() {
#ifdef __GLIBC__
  // Listed first, since a library may not be opened while the list is locked.
  std::vector<std::string> libraries;
  const auto note = [](dl_phdr_info* library, size_t, void* list) noexcept {
    try {
      static_cast<std::vector<std::string>*>(list)->push_back(library->dlpi_name);
      return 0;
    } catch (const std::bad_alloc&) {
      return 1;
    }
  };
  dl_iterate_phdr(note, &libraries);
  for (const std::string& path : libraries) {
    void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library && !dlsym(library, "vk_icdGetInstanceProcAddr")) dlclose(library);
  }
#endif
}

void check(VkResult result, const char* action) {
  switch (result) {
    case VK_SUCCESS:
      return;
    case VK_INCOMPLETE:  // Adreno's answer when its compiler fails
      fail(VKD_DEVICE_ERROR, "Vulkan could not ", action, ": the driver gave up (VK_INCOMPLETE)");
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(VKD_OUT_OF_MEMORY, "Vulkan could not ", action, ": out of host memory");
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(VKD_OUT_OF_MEMORY, "Vulkan could not ", action, ": out of device memory");
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_MEMORY_MAP_FAILED:
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_FRAGMENTED_POOL:
    case VK_ERROR_FRAGMENTATION:
      fail(VKD_OUT_OF_MEMORY, "Vulkan could not ", action, ": the driver has no room (VkResult ",
           static_cast<int>(result), ")");
    case VK_ERROR_DEVICE_LOST:
      throw DeviceLost(concat("Vulkan could not ", action, ": the device was lost"));
    default:
      fail(VKD_DEVICE_ERROR, "Vulkan could not ", action, ": VkResult ", static_cast<int>(result));
  }
}

void check_given(bool is_given, const char* action) {
  if (is_given) return;
  fail(VKD_DEVICE_ERROR, "Vulkan could not ", action,
       ": the driver reported success, but returned null");
}

PFN_vkVoidFunction required(PFN_vkVoidFunction function, const char* name) {
  if (!function) fail(VKD_UNSUPPORTED, "the Vulkan driver lacks the function ", name);
  return function;
}

}  // namespace vkd
