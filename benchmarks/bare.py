"""Vulkan without the runtime, for what the benchmarks measure beside it or below it."""

from typing import Any

import vulkan as vk


def first_physical_device() -> Any:
    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 2, 0))
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    return vk.vkEnumeratePhysicalDevices(instance)[0]


class BareDevice:
    """The first device, with its first queue."""

    def __init__(self) -> None:
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=0, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(pQueueCreateInfos=[queue])
        self.handle = vk.vkCreateDevice(first_physical_device(), info, None)
        self.queue = vk.vkGetDeviceQueue(self.handle, 0, 0)

    def pipeline(self, code: bytes, buffers: int) -> Any:
        """For a shader with so many storage buffers and all the push constants."""
        device, stage, storage = (
            self.handle,
            vk.VK_SHADER_STAGE_COMPUTE_BIT,
            vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
        )
        bindings = [vk.VkDescriptorSetLayoutBinding(n, storage, 1, stage) for n in range(buffers)]
        sets = vk.vkCreateDescriptorSetLayout(
            device, vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings or None), None
        )
        push = vk.VkPushConstantRange(stage, 0, 128)
        layout = vk.vkCreatePipelineLayout(
            device,
            vk.VkPipelineLayoutCreateInfo(pSetLayouts=[sets], pPushConstantRanges=[push]),
            None,
        )
        shader = vk.vkCreateShaderModule(
            device, vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), None
        )
        main = vk.VkPipelineShaderStageCreateInfo(stage=stage, module=shader, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=main, layout=layout)
        return vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]
