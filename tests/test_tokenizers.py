"""The text library's tokens, beside those of `tokenizers`."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

import vkdelegate as vkd
from tests.tokenizers_made import CORPUS, KINDS, SPECIALS, letters, tokenizer_of, wrapped
from vkdelegate.integrations.transformers.text.description import Description
from vkdelegate.integrations.transformers.text.steps import BYTE_LETTERS

AWKWARD = [*SPECIALS, "<mask>", "<x>", "Fjord", "fjord", " ", "  ", "\n", "\r\n", "\t", "▁", "'LL"]
AWKWARD += ["e\u0301", "\u0323\u0307", "\u1100\u1161\u11a8", "\ufb01", "\u0130", "\u03a3", "007"]
TEXTS = st.lists(
    st.text(max_size=4)
    | st.text(st.characters(categories=["M", "Z", "N", "P", "Cf"]), max_size=3)
    | st.sampled_from(AWKWARD)
    | st.sampled_from(" ".join(CORPUS).split()),
    max_size=12,
).map("".join)


def text_for(tokenizer):
    return vkd.TextModel.from_json(Description(tokenizer, tokenizer).attachments()["text"])


@functools.cache
def text_of(kind):
    return text_for(tokenizer_of(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_any_text_gets_the_same_tokens_and_spelling(kind):
    theirs, ours = tokenizer_of(kind).backend_tokenizer, text_of(kind)

    @settings(max_examples=200)
    @given(TEXTS)
    def check(text):
        tokens = ours.tokenize(text, add_special=True, parse_special=True)
        assert tokens == theirs.encode(text).ids
        # Only that decoder leaves out the space after the last word.
        spaces = " " if kind == "suffixes" else ""
        assert ours.detokenize(tokens).rstrip(spaces) == theirs.decode(tokens).rstrip(spaces)

    check()


@pytest.mark.parametrize("kind", KINDS)
def test_a_users_text_never_becomes_a_special_token(kind):
    for special in [*SPECIALS[1:], "<mask>"]:
        tokens = text_of(kind).tokenize(f"a {special} b{special}")
        assert tokenizer_of(kind).convert_tokens_to_ids(special) not in tokens
    if "byte" in kind or "sentencepiece" in kind:
        assert text_of(kind).detokenize(text_of(kind).tokenize("a</s>")).strip() == "a</s>"


@given(st.binary(max_size=8))
def test_bytes_that_are_no_character_are_replaced_as_in_python(data):
    tokens = byte_tokens()
    assert text_of("byte-level").detokenize(map(tokens.get, data)) == data.decode(errors="replace")


@functools.cache
def byte_tokens():
    vocabulary = tokenizer_of("byte-level").get_vocab()
    return {byte: vocabulary[chr(letter)] for byte, letter in enumerate(BYTE_LETTERS)}


@pytest.mark.parametrize("kind", ["split bytes", "sentencepiece", "unigram", "wordpiece"])
def test_long_runs_are_tokenized(kind):
    for text in ("the" * 20_000, " " * 60_000 + "x", "e" + "\u0301\u0323" * 10_000):
        tokens = text_of(kind).tokenize(text, add_special=True)
        assert tokens == tokenizer_of(kind).backend_tokenizer.encode(text).ids


def test_bad_text_is_refused():
    text = text_for(letters())
    for bad, message in (("a\ud800", "not UTF-8, at byte 1"), (b"a", "is a bytes")):
        with pytest.raises(vkd.InputError, match=message):
            text.tokenize(bad)
    with pytest.raises(vkd.InputError, match="the limit is 16777216"):
        text.tokenize("a" * (2**24 + 1))
    with pytest.raises(vkd.Error, match="cannot generate"):
        text.complete("a")


@pytest.mark.parametrize(
    ("splitter", "reason"),
    [
        (pre_tokenizers.UnicodeScripts(), "the pre-tokenizer UnicodeScripts"),
        (pre_tokenizers.Split(Regex(r"(.)\1"), "isolated"), r"has \\1"),
        (pre_tokenizers.Split(Regex(r"(?=e)"), "isolated"), "other tokens for"),
    ],
)
def test_what_cannot_be_reproduced_is_reported_at_export_and_at_use(splitter, reason):
    inner = KINDS["wordpiece"]()
    inner.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), splitter])
    with pytest.warns(UserWarning, match=f"cannot be reproduced.*{reason}"):
        text = text_for(wrapped(inner))
    with pytest.raises(vkd.Error, match=f"has no tokenizer: .*{reason}"):
        text.tokenize("a")
