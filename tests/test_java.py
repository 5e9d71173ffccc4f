"""The Java binding on this machine's JVM. The checks themselves are in android/tests."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers as tf
from torch import nn
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import Net, exported, load, r, t
from tests.test_media import LAYER, OPTIONS, RATE, heard, picture, seeing, spelled, tones
from tests.test_media import whisper as whisper
from tests.tokenizers_made import letters
from vkdelegate.integrations.transformers import export
from vkdelegate.runtime.native import library, library_path, text
from vkdelegate.tools.command import main

ANDROID = Path(__file__).parent.parent / "android"
# JNI's modified UTF-8 has other bytes for the last two.
PROMPT = "Hé 😀\0?"
# What `cmake --install` would write for the libraries of the Python package.
PACKAGE = """
foreach(name file IN ZIP_LISTS names files)
  add_library(vkdelegate::${name} SHARED IMPORTED)
  set_target_properties(vkdelegate::${name} PROPERTIES IMPORTED_LOCATION "${folder}/${file}"
                        INTERFACE_INCLUDE_DIRECTORIES "${folder}")
endforeach()
"""


def run(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


def write(folder, **contents):
    for name, content in contents.items():
        is_text = isinstance(content, str)
        data = content.encode() if is_text else torch.as_tensor(content).detach().numpy().tobytes()
        (folder / name).write_bytes(data)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the classes, and with the JNI library in `ON`, and in `OFF` without text."""
    assert shutil.which("javac"), "these tests need a JDK, such as default-jdk-headless"
    folder, core = tmp_path_factory.mktemp("java"), library_path()
    (folder / "vkdelegateConfig.cmake").write_text(
        f'set(folder "{core.parent}")\nset(names vkdelegate text)\n'
        f"set(files {core.name} {core.stem}_text{core.suffix}){PACKAGE}"
    )
    flags = f"-Dvkdelegate_DIR={folder}", "-DVKD_WARNINGS_AS_ERRORS=ON", "-DCMAKE_BUILD_TYPE=None"
    for has_text in ("OFF", "ON"):
        chosen = f"-DVKD_BUILD_TEXT={has_text}", f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY=../{has_text}"
        run("cmake", "-GNinja", "-S", ANDROID, "-B", folder / "build", *flags, *chosen)
        run("cmake", "--build", folder / "build")
    sources = [*ANDROID.glob("src/**/*.java"), *ANDROID.glob("tests/*.java")]
    # Android 9 has Java 8's library. A recent JDK calls that release obsolete.
    strict = "--release", "8", "-Xlint:all,-options", "-Xdoclint:all,-missing", "-Werror"
    run("javac", *strict, "-d", folder / "classes", *sources)
    return folder


@pytest.fixture(scope="module")
def java(built):
    def check(folder, name, *flags, has_text="ON", pass_fds=(), **environment):
        paths = f"-Djava.library.path={built / has_text}", "-cp", built / "classes"
        command = "java", "-Xcheck:jni", "-XX:TieredStopAtLevel=1", *flags, *paths, "Checks"
        environment = {**os.environ, "LC_ALL": "C.UTF-8", **environment}
        # -Xcheck:jni and the validation layer only print what they find.
        output = run(*command, *name.split(), cwd=folder, env=environment, pass_fds=pass_fds)
        assert output == "passed"

    return check


def spin(limit):
    return torch.while_loop(lambda n: n < limit, lambda n: (n + 1,), (torch.zeros_like(limit),))


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    torch.manual_seed(0)
    folder, x, frame = tmp_path_factory.mktemp("tensors"), r(3, 4), (r(6, 10, 4) * 99).byte()
    camera = Net(lambda m, f: m.head(f[..., :3].flatten() / 255), head=nn.Linear(144, 3))
    rows = Net(lambda m, x: {"y": x @ m.w, "positive": (x > 0).nonzero()}, w=r(4, 2))
    count = Net(lambda m, x: (m.total.add_(x).clone(), torch.rand(4)), total=t(0.0))
    dtypes = "int64", "int32", "int16", "uint8", "int8", "bool", "float16", "bfloat16"
    pairs = tuple(torch.zeros(2, dtype=getattr(torch, name)) for name in dtypes)
    methods = {
        "forward": exported(camera, (cropped := frame[:, :8].contiguous(),)),
        "rows": exported(rows, (x,), ({0: Dim("rows", min=1, max=8)},)),
        "count": exported(count, (t(2.0),)),
        "flip": exported(lambda *xs: [each.flip(0) for each in xs], pairs),
        "spin": exported(spin, (t(3),)),
    }
    edge = vkd.to_edge(methods).to_backend(vkd.VulkanPartitioner(**OPTIONS))
    program = edge.to_program(attachments={"😀": b"\0\xff\0", "labels": b"cat\ndog\nfjord"})
    program.save(folder / "tensors é😀.vkd")
    (folder / "app.apk").write_bytes(b"head" + bytes(program) + b"tail")
    with load(program) as module:
        write(folder, device=module.device.name, version=text(library().vkd_version()))
    scores, label = camera(cropped), ("cat", "dog", "fjord")[camera(cropped).argmax()]
    write(folder, frame=frame, cropped=cropped, scores=scores, label=label)
    write(folder, x=x, rows=rows(x)["y"], positive=rows(x)["positive"])
    return folder


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder, (model, processor) = tmp_path_factory.mktemp("chat"), seeing("llava")
    export(model, tokenizer=processor, max_length=96, **OPTIONS).save(folder / "chat.vkd")

    def eager(inputs, count, **options):
        return processor.decode(
            model.generate(**inputs, max_new_tokens=count, **options)[0, -count:]
        )

    def answer(*images):
        parts = [*({"type": "image"} for _ in images), {"type": "text", "text": PROMPT}]
        prompt = processor.apply_chat_template([{"role": "user", "content": parts}])
        return eager(processor(text=prompt, images=list(images) or None, return_tensors="pt"), 8)

    inputs, image = processor(text=PROMPT, return_tensors="pt"), picture(11, 9)
    write(folder, prompt=PROMPT, tokens=str(inputs.input_ids[0].tolist()))
    write(folder, completion=eager(inputs, 12), penalized=eager(inputs, 12, repetition_penalty=5.0))
    write(folder, answer=answer(), seen=answer(image))
    (folder / "picture").write_bytes(image.tobytes())
    return folder


@pytest.mark.parametrize(
    "name", ["loading", "failedLoads", "shapesAndBuffers", "dtypes", "badInput", "state", "threads"]
)
def test_modules(java, tensors, name):
    java(tensors, f"ModuleChecks {name}")


def test_modules_need_no_text_library(java, built, tensors):
    assert "vkdelegate_text" not in run("readelf", "-d", built / "OFF/libvkdelegate_jni.so")
    java(tensors, "ModuleChecks withoutText", has_text="OFF")


def test_a_system_without_a_driver_has_no_devices(java, tensors):
    java(tensors, "ModuleChecks withoutDriver", VK_ICD_FILENAMES="absent.json", VKD_VALIDATE="0")


def test_the_library_fits_pages_of_16_kb_and_exports_only_its_methods(built):
    headers = run("readelf", "-lW", path := built / "ON/libvkdelegate_jni.so")
    assert set(re.findall(r"LOAD .* (\w+)\n", headers)) == {"0x4000"}
    sources = ANDROID.glob("src/**/Native*.java")
    natives = {
        f"Java_dev_vkdelegate_{source.stem}_{name}"
        for source in sources
        for name in re.findall(r"static native \S+ (\w+)", source.read_text())
    }
    assert set(run("nm", "-Dj", "--defined-only", path).split()) == {*natives, "JNI_OnLoad"}


def test_the_recipe_classifies_a_frame_with_an_asset(java, tensors):
    with (tensors / "app.apk").open("rb") as file:
        length = len(file.read()) - len("headtail")
        flags = f"-Ddescriptor={file.fileno()}", f"-Dlength={length}"
        java(tensors, "Recipe camera", *flags, pass_fds=[file.fileno()])


def test_the_recipe_chats(java, chat):
    java(chat, "Recipe chat")


@pytest.mark.parametrize("name", ["completing", "chatting", "badInput", "ending"])
def test_text(java, chat, name):
    java(chat, f"TextChecks {name}")


def test_speech(java, whisper, tmp_path):
    (model, path), sound = whisper, tones(RATE)
    (tmp_path / "hear.vkd").symlink_to(path)
    translated = spelled(heard(model, sound, language="fr", task="translate"))
    write(tmp_path, sound=sound, heard=spelled(heard(model, sound)), translated=translated)
    java(tmp_path, "TextChecks transcribing")


def test_embeddings_and_the_log(java, tmp_path):
    model, tokenizer = tf.BertModel(tf.BertConfig(vocab_size=260, **LAYER)).eval(), letters(None)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    (tmp_path / "Pooling").mkdir()
    steps = [{"type": f"models.{name}", "path": name} for name in ("Transformer", "Pooling")]
    (tmp_path / "modules.json").write_text(json.dumps(steps))
    (tmp_path / "Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 16}')
    flags = "--target=portable", "--require-full", f"--output={tmp_path}/embed.vkd"
    assert main(["export", str(tmp_path), *flags]) == 0
    embedding = model(t([tokenizer(PROMPT).input_ids]))[0].mean(1)
    write(tmp_path, prompt=PROMPT, embedding=embedding)
    java(tmp_path, "TextChecks embedding")
