"""Times the call of a one-operator model beside a bare submit and wait of one empty dispatch.

It uses the first device of the driver that VK_ICD_FILENAMES names.
"""

import statistics
import time
from collections.abc import Callable

import torch
import vulkan as vk

import vkdelegate as vkd
from benchmarks.bare import BareDevice
from vkdelegate.backend.emit.glslang import Glslang

_ROUNDS, _CALLS = 20, 200


def bare_call() -> Callable[[], None]:
    device = BareDevice()
    handle, code = device.handle, Glslang().compile("#version 450\nvoid main() {}")
    pool = vk.vkCreateCommandPool(handle, vk.VkCommandPoolCreateInfo(), None)
    wanted = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    (commands,) = vk.vkAllocateCommandBuffers(handle, wanted)
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, device.pipeline(code, 0))
    vk.vkCmdDispatch(commands, 1, 1, 1)
    vk.vkEndCommandBuffer(commands)
    fences = vk.ffi.new("VkFence[]", [vk.vkCreateFence(handle, vk.VkFenceCreateInfo(), None)])
    submission = vk.VkSubmitInfo(pCommandBuffers=[commands])

    def call() -> None:
        # The library's own functions: the package's wrappers take longer than they do.
        vk.lib.vkQueueSubmit(device.queue, 1, vk.ffi.addressof(submission), fences[0])
        vk.lib.vkWaitForFences(handle, 1, fences, 1, 2**64 - 1)
        vk.lib.vkResetFences(handle, 1, fences)

    return call


def main() -> None:
    x = torch.ones(64)
    module, array = vkd.load(vkd.export(torch.nn.ReLU(), (x,)), device=0), x.numpy()
    calls = {"bare": bare_call(), "NumPy": lambda: module(array), "torch": lambda: module(x)}
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            for _ in range(_CALLS):
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    medians = (f"{name} {statistics.median(each) * 1e6:.0f} us" for name, each in seconds.items())
    print(f"{module.device}:", ", ".join(medians))


if __name__ == "__main__":
    main()
