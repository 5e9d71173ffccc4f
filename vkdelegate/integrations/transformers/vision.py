"""Images for a language model that takes their features in the place of some tokens' embeddings."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vkdelegate.errors import ExportError, needing
from vkdelegate.integrations.transformers.methods import Decoder


def _features_of(model: Any, pixel_values: Tensor) -> Tensor:
    """Of one tile, as [tokens, width]."""
    inner = model.base_model
    if hasattr(inner, "connector"):
        # Its own method first looks for blank tiles, which makes sizes depend on data.
        return inner.connector(inner.vision_model(pixel_values).last_hidden_state)[0]
    features = model.get_image_features(pixel_values=pixel_values)
    return getattr(features, "pooler_output", features)[0]


def _showing(model: Any, token: int, features: Tensor) -> AbstractContextManager[Any]:
    """`features` has a row for each token of a call."""

    def replace(_: Any, given: tuple[Tensor], embeddings: Tensor) -> Tensor:
        return torch.where(given[0][..., None] == token, features, embeddings)

    return model.get_input_embeddings().register_forward_hook(replace)


class Normalize(torch.nn.Module):
    """From [height, width, 3] bytes to what the image processor gives."""

    def __init__(self, images: Any) -> None:
        super().__init__()
        self.scale = images.rescale_factor if images.do_rescale else 1
        mean, std = (images.image_mean, images.image_std) if images.do_normalize else (0, 1)
        self.mean, self.std = torch.tensor(mean).float(), torch.tensor(std).float()

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() * self.scale - self.mean) / self.std).permute(2, 0, 1)[None]


class Seeing(Decoder):
    """Keeps the features of images by the positions of their tokens."""

    features: Tensor

    def __init__(self, model: Any, max_length: int, max_chunk: int, cache: str, token: int) -> None:
        super().__init__(model, max_length, max_chunk, cache)
        self.token, width = token, model.get_input_embeddings().embedding_dim
        self.register_buffer("features", torch.zeros(max_length, width))

    def _decode(self, input_ids: Tensor, cache: Any) -> Tensor:
        positions = torch.arange(input_ids.shape[1]) + self.store.length
        with _showing(self.model, self.token, self.features[positions]):
            return super()._decode(input_ids, cache)


class See(torch.nn.Module):
    """`forward` takes a tile, and the position at which its tokens will start."""

    def __init__(self, decoder: Seeing, processor: Any) -> None:
        super().__init__()
        self.decoder, self.normalize = decoder, Normalize(processor.image_processor)

    def forward(self, pixels: Tensor, position: Tensor) -> None:
        features = _features_of(self.decoder.model, self.normalize(pixels))
        self.decoder.features.index_copy_(0, torch.arange(len(features)) + position, features)


def _geometry(images: Any) -> dict[str, Any]:
    size, plain = images.size, {"longest_edge": 0, "shortest_edge": 0, "splits": False}
    if int(images.resample) not in (1, 2, 3) or not images.do_resize:
        raise ExportError("its images are not resized with a Lanczos, bilinear or bicubic filter")
    plain["filter"] = int(images.resample)
    if hasattr(images, "do_image_splitting") and hasattr(images, "max_image_size"):
        side, splits = images.max_image_size["longest_edge"], images.do_image_splitting
        tiles = {"longest_edge": size["longest_edge"], "splits": splits}
        return plain | tiles | {"width": side, "height": side}
    if getattr(images, "do_center_crop", False) and size.get("shortest_edge"):
        plain["shortest_edge"], size = size["shortest_edge"], images.crop_size
    if not size.get("width"):
        raise ExportError("the size of its images is not fixed")
    return plain | {"width": size["width"], "height": size["height"]}


def _grids(vision: dict[str, Any]) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each arrangement of tiles, with the size of an image that gets it."""
    along = math.ceil(vision["longest_edge"] / vision["width"]) if vision["splits"] else 1
    if along == 1:
        yield "0x0", (vision["width"], vision["height"])
    for across in range(1, along + 1) if along > 1 else ():
        yield f"{along}x{across}", (8 * along, 8 * across - 4)
        yield f"{across}x{along}", (8 * across - 4, 8 * along)


def _picture(width: int, height: int) -> Any:
    """Smooth, so that it matters little which library resizes it."""
    with needing("transformers"):
        from PIL import Image
    corners = np.random.default_rng(0).integers(40, 216, (3, 3, 3), np.uint8)
    return Image.fromarray(corners).resize((width, height), Image.Resampling.BICUBIC)


def _try_on_an_image(model: Any, processor: Any, vision: dict[str, Any]) -> int:
    """Raises unless one tile gives the model's own logits. Gives the number of its tokens."""
    width, height = vision["width"], vision["height"]
    whole = picture = _picture(3 * width // 2, height)
    if edge := vision["shortest_edge"]:
        picture = picture.resize((edge * picture.width // height, edge), vision["filter"])
        left, top = (picture.width - width) // 2, (edge - height) // 2
        picture = picture.crop((left, top, left + width, top + height))
    pixels = torch.from_numpy(np.array(picture.resize((width, height), vision["filter"])))
    alone = {"do_image_splitting": False} if vision["splits"] else {}
    inputs = processor(text=f"a{vision['marker']}a", images=[whole], return_tensors="pt", **alone)
    ours, theirs = Normalize(processor.image_processor)(pixels), inputs["pixel_values"]
    is_near = ours.numel() == theirs.numel() and (ours - theirs).abs().max() < 0.05 * ours.std()
    if not is_near:
        raise ExportError(f"its {type(processor.image_processor).__name__} cuts or pads images")
    ids, features = inputs["input_ids"], _features_of(model, theirs.view_as(ours))
    rows = features.new_zeros(ids.shape[1], features.shape[1])
    rows[ids[0] == vision["token"]] = features
    expected = model(**inputs, use_cache=False).logits[0, -1]
    with _showing(model, vision["token"], rows):
        logits = model(input_ids=ids, use_cache=False).logits[0, -1]
    if not (logits - expected).abs().max() <= 1e-4 * expected.abs().max():
        raise ExportError("its language model treats an image's tokens otherwise than the text's")
    return len(features)


def describe_vision(model: Any, processor: Any) -> dict[str, Any]:
    """Raises if the runtime cannot show it an image as `transformers` does."""
    try:
        vision = _geometry(processor.image_processor)
        vision |= {"marker": str(processor.image_token), "token": model.config.image_token_id}
        vision["tokens_per_tile"] = _try_on_an_image(model, processor, vision)
        vision["prompts"] = {}
        for grid, size in _grids(vision):
            given = {"text": vision["marker"], "images": [_picture(*size)]}
            ids = list(processor(**given, add_special_tokens=False)["input_ids"][0])
            vision["prompts"][grid] = processor.tokenizer.backend_tokenizer.decode(ids, False)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ExportError(f"it takes them in a way that is not supported: {error}") from error
    return vision
