// What to install on this system, for messages.
#pragma once

namespace vkd::advice {

#if defined(_WIN32)
constexpr char kLoader[] = "it comes with your GPU's driver";
constexpr char kDriver[] = "install or update your GPU's driver";
constexpr char kLayer[] = "it comes with the Vulkan SDK";
#elif defined(__APPLE__)
constexpr char kLoader[] = "install it (brew install vulkan-loader molten-vk, or the Vulkan SDK)";
constexpr char kDriver[] = "install MoltenVK (brew install molten-vk)";
constexpr char kLayer[] = "brew install vulkan-validationlayers";
#elif defined(__ANDROID__)
constexpr char kLoader[] = "this device has no Vulkan";
constexpr char kDriver[] = "the device's system may be too old";
constexpr char kLayer[] = "package it with the app";
#else
constexpr char kLoader[] = "install it (Debian: libvulkan1)";
constexpr char kDriver[] = "install your GPU's, or a software one (Debian: mesa-vulkan-drivers)";
constexpr char kLayer[] = "Debian: vulkan-validationlayers";
#endif

}  // namespace vkd::advice
