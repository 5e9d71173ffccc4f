"""The model that a command works on: a saved program, or something to export."""

import argparse
import functools
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import vkdelegate as vkd
from vkdelegate.errors import needing
from vkdelegate.runtime.method import Method, Port
from vkdelegate.tools.commands import arguments
from vkdelegate.tools.commands.arguments import positive

if TYPE_CHECKING:
    from vkdelegate.tools.analysis.captured import Captured, Eager

_SOURCES = "a .pt2 file from torch.export.save, or a transformers model's name or folder"
_FOR_EXPORT = ("precision", "weights", "activations", "skip_op", "require_full")
_FOR_PRETRAINED = ("max_length", "max_batch", "image_size")
_OTHER_FORMATS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".pte", ".gguf", ".py")


def describe_model(parser: argparse.ArgumentParser, saved: bool = True) -> Any:
    """Returns the group of options for exporting."""
    parser.add_argument("model", metavar="MODEL", help="a .vkd file, " * saved + _SOURCES)
    group = parser.add_argument_group("exporting")
    arguments.add_number_formats(group)
    group.add_argument(
        "--skip-op", action="append", metavar="NAME", help="leave it on the host, as in aten.tanh"
    )
    group.add_argument("--require-full", action="store_true", help="fail on any host operator")
    sizes = parser.add_argument_group("inputs of a transformers model")
    sizes.add_argument("--max-length", type=positive, metavar="N", help="tokens, or sound samples")
    sizes.add_argument("--max-batch", type=positive, metavar="N", help="(default: 1)")
    sizes.add_argument("--image-size", type=positive, metavar="N", help="(default: the model's)")
    return group


def describe_run(parser: argparse.ArgumentParser, saved: bool = True) -> None:
    describe_model(parser, saved)
    arguments.add_device(parser)
    parser.add_argument("--target", help="force a target, by its name or file")
    parser.add_argument(
        "--input",
        action="append",
        metavar="FILE.npy",
        help="each input in turn (default: the export's examples, or else made-up values)",
    )
    if saved:
        parser.add_argument("--method", default="forward", help="(default: forward)")


class Subject:
    def __init__(self, options: argparse.Namespace, embeds: bool = False) -> None:
        """With `embeds`, a sentence-transformers model also gets its method `embed`."""
        self._embeds = embeds
        self.options, self.name, path = options, options.model, Path(options.model)
        if path.suffix.lower() in _OTHER_FORMATS and not path.is_dir():
            raise vkd.Error(
                f"{self.name} is neither a .vkd file nor a .pt2 file. Load the model in Python and "
                "call vkd.export, or save it with torch.export.save"
            )
        named = path.suffix.lower() in (".vkd", ".pt2")
        if named and not path.is_file():
            raise vkd.Error(f"there is no file {self.name}")
        self.is_pretrained = not path.is_file()
        is_archive = path.is_file() and (zipfile.is_zipfile(path) or path.suffix == ".pt2")
        self.is_saved = path.is_file() and (path.suffix == ".vkd" or not is_archive)
        idle = _FOR_EXPORT * self.is_saved + _FOR_PRETRAINED * path.is_file()
        for option in (name for name in idle if getattr(options, name)):
            raise vkd.Error(f"--{option.replace('_', '-')} does not apply to the file {self.name}")

    @property
    def target(self) -> str | None:
        """To force at load. An export has only the wanted one."""
        return self.options.target if self.is_saved else None

    @property
    def partitioner_options(self) -> dict[str, Any]:
        options = self.options
        return {
            "precision": options.precision or "fp32",
            "weights": options.weights,
            "activations": options.activations,
            "skip_ops": options.skip_op or (),
            "require_full": options.require_full,
        }

    @functools.cached_property
    def captured(self) -> "Captured":
        if self.is_saved:
            raise vkd.Error(f"{self.name} has no PyTorch model in it; pass {_SOURCES}")
        arguments.say(f"reading {self.name}")
        with needing("export"):
            from vkdelegate.tools.analysis import captured
        if not self.is_pretrained:
            return captured.Captured(captured.read_archive(self.name))
        with needing("transformers"):
            from vkdelegate.integrations.transformers.capturing import capture_methods
        length, batch, side = (getattr(self.options, name) for name in _FOR_PRETRAINED)
        methods, attachments = capture_methods(self.name, length, batch, side, self._embeds)
        return captured.Captured(methods.pop("forward"), attachments, **methods)

    def eager(self) -> "Eager":
        from vkdelegate.tools.analysis.captured import Eager

        return Eager(self.captured)

    def default_output(self, suffix: str) -> Path:
        """In the current folder. A model's name may have dots of its own."""
        path = Path(self.name).resolve()
        return Path((path.name if self.is_pretrained else path.stem) + suffix)

    def exported(self, targets: Any, memory_planning: str | None = None) -> "vkd.Program":
        captured = self.captured
        arguments.say(f"exporting {self.name}")
        partitioner = vkd.VulkanPartitioner(targets=targets, **self.partitioner_options)
        return captured.program(partitioner, memory_planning)

    @functools.cached_property
    def device_target(self) -> str:
        with needing("export"):
            from vkdelegate.integrations.own_target import own_target
        precision = self.partitioner_options["precision"]
        return self.options.target or own_target(
            self.options.device, precision, self.options.activations
        )

    def for_the_device(self) -> Any:
        """What `load` takes."""
        return self.name if self.is_saved else bytes(self.exported(self.device_target))

    def inputs(self, method: Method) -> list[Any]:
        """One array per port."""
        if self.options.input:
            return list(map(_read, self.options.input))
        examples = None if self.is_saved else self.captured.example_arrays()
        return examples or list(map(_invented, method.inputs))


def _invented(port: Port) -> Any:
    if port.shape is None:
        raise vkd.InputError(
            f"the size of input '{port.name}' varies; give the inputs with --input"
        )
    if "float" not in port.dtype:
        return np.ones(port.shape, port.dtype)
    values = np.asarray(np.random.default_rng(0).standard_normal(port.shape))
    return values.astype(port.dtype.replace("bfloat16", "float32"))


def _read(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file)
    except (ValueError, EOFError) as error:
        raise vkd.InputError(f"{path} is no .npy file of numbers: {error}") from error
