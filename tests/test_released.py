"""What a program that was written against the first release relies on."""

import dataclasses
import importlib
import json
from pathlib import Path

import pytest

import vkdelegate as vkd
from tests.harness import USUAL, assert_close, export, load, r
from vkdelegate.backend.targets import BUILT_IN, Block, Tile, parts, resolve_targets, shorthand
from vkdelegate.backend.targets.files import load_target, save_target


def test_every_import_path_and_name_is_there():
    lines = (Path(__file__).parent / "released_names.txt").read_text().splitlines()[1:]
    missing = [
        f"{path}.{name}"
        for path, *names in map(str.split, lines)
        for module in [importlib.import_module(path)]
        for name in names
        if not hasattr(module, name)
    ]
    assert len(lines) > 100
    assert missing == []


def test_an_old_path_gives_the_same_module():
    from vkdelegate.backend import fusion as old
    from vkdelegate.backend.schedule import fusion

    assert old is fusion
    with pytest.raises(ImportError, match="no_such"):
        from vkdelegate.backend.ir.kernel import no_such  # noqa: F401


def test_flat_arguments_set_the_parts_of_a_target():
    tiles = (Tile(2, 8),)
    target = vkd.Target("flat", {}, {}, tiles, 4, 2, max_operands=8, fences=True)
    assert target == vkd.Target(
        "flat",
        capabilities=parts.Capabilities(max_operands=8),
        quirks=parts.Quirks(fences=True),
        tuning=parts.Tuning(
            tiled=parts.TiledTuning(tiles, 4, 2), attention=parts.AttentionTuning(unrolled=True)
        ),
    )
    changed = dataclasses.replace(target, lanes=16)
    assert (changed.tiles, changed.lanes, changed.max_operands) == (tiles, 16, 8)
    with pytest.raises(TypeError, match="no argument 'lane'"):
        vkd.Target("flat", lane=4)


def test_flat_blocks_are_planned_with_latencies():
    target = vkd.Target("flat", blocks=(Block(32, 32, 32, Tile(2, 4)),))
    assert target.tuning.blocked.latencies == parts.H100_LATENCIES


@pytest.mark.parametrize("target", BUILT_IN, ids=lambda target: target.name)
def test_target_files_of_both_forms_open(target, tmp_path):
    save_target(target, tmp_path / "parts.json")
    assert load_target(tmp_path / "parts.json") == target

    target = vkd.Target(
        "flat", target.suits, **{name: getattr(target, name) for name in shorthand.PATHS}
    )
    flat = {name: getattr(target, name) for name in ("name", "suits", *shorthand.PATHS)}
    (tmp_path / "flat.json").write_text(json.dumps(flat, default=dataclasses.asdict))
    loaded = load_target(tmp_path / "flat.json")
    assert loaded.tuning == target.tuning
    assert loaded.needs == target.needs


def test_a_flat_target_file_exports_a_model(tmp_path):
    fields = {"name": "mine", "tiles": [{"rows": 2, "columns": 12}], "workgroup": 32, "team": 4}
    (tmp_path / "mine.json").write_text(json.dumps(fields))
    model, inputs = lambda a, b: (a @ b).softmax(1), (r(9, 20), r(20, 30))
    program = export(model, inputs, targets=resolve_targets(tmp_path / "mine.json"))
    assert_close(load(program, USUAL, "mine")(*inputs), model(*inputs))
