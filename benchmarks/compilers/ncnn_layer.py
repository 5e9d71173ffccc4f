"""usage: ncnn_layer.py KIND PRECISION A B C

Dispatches one layer on ncnn's Vulkan back end. layers.py gives the meaning of the sizes. This runs
in the Python of the fake GPUs' folder, which has ncnn and little else.
"""

import os
import sys

import ncnn


def layer(kind: str, a: int, b: int, c: int) -> tuple[str, tuple[int, int, int], int]:
    """Its line of a .param file; and its inputs' width, height and channels, and their number."""
    if kind == "attention":
        return "SDPA layer 3 1 in0 in1 in2 out", (c, b, a), 3
    if kind == "convolution":
        return f"Convolution layer 1 1 in0 out 0={a} 1=3 4=1 6={9 * a * a}", (c, b, a), 1
    if kind == "depthwise":
        line = f"ConvolutionDepthWise layer 1 1 in0 out 0={a} 1=3 4=1 6={9 * a} 7={a}"
        return line, (c, b, a), 1
    return f"Convolution layer 1 1 in0 out 0={c} 1=1 6={b * c}", (a, 1, b), 1


def main(kind: str, precision: str, *sizes: str) -> None:
    if ncnn.get_gpu_count() == 0:
        sys.exit("it finds no device")
    line, shape, count = layer(kind, *map(int, sizes))
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    # The counts are per multiply-add of the direct method.
    net.opt.use_winograd_convolution = False
    for use in ("packed", "storage", "arithmetic"):
        setattr(net.opt, f"use_fp16_{use}", precision == "fp16")
    net.set_vulkan_device(0)
    # Told the shapes, ncnn writes them into its shaders.
    hint = "-23330=4,3,{},{},{}".format
    result = (*shape[:2], int(sizes[2])) if kind == "product" else shape
    lines = ["7767517", f"{count + 1} {count + 1}"]
    lines += [f"Input in{i} 0 1 in{i} {hint(*shape)}" for i in range(count)]
    lines += [f"{line} {hint(*result)}", ""]
    if net.load_param_mem("\n".join(lines)) or net.load_model(ncnn.DataReaderFromEmpty()):
        sys.exit("it cannot load the layer")
    extractor = net.create_extractor()
    for i in range(count):
        extractor.input(f"in{i}", ncnn.Mat(*shape))
    os._exit(extractor.extract("out")[0] != 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
