"""Small tokenizers of each kind, trained on the spot."""

import functools
import json
import struct
from pydoc_data.topics import topics

import transformers as tf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

CORPUS = [*topics["objects"].splitlines(), *["Café naïve 你好世界 Привет 12345 한국어"] * 9]
SPECIALS = ["<unk>", "<s>", "</s>", "<|turn|>"]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role[0] }}:{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>a:{% endif %}"
)
CASED_WORDS = (
    r"(?i:'s|'t|'re|'ll)|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{M}]*[\p{L}&&[^\p{Lu}]]+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def charsmap(changes):
    """SentencePiece's double-array trie, with a block of its own for each node's children."""
    units, strings, bases = [256 << 10] + [0] * 511, b"", {b"": 256}
    for old, new in changes.items():
        key = old.encode()
        for end in range(1, len(key) + 1):
            at = bases[key[: end - 1]] ^ key[end - 1]
            if key[:end] not in bases:
                bases[key[:end]] = len(units)
                units[at] = key[end - 1] | (at ^ len(units)) << 10
                units += [0] * 256
        units[at] |= 1 << 8
        units[bases[key]] = len(strings) | 1 << 31
        strings += new.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + strings


def _trained(model, trainer, normalizer, splitter, decoder, **options):
    inner = Tokenizer(model)
    inner.normalizer, inner.pre_tokenizer, inner.decoder = normalizer, splitter, decoder
    options = {"vocab_size": 420, "special_tokens": SPECIALS, "show_progress": False, **options}
    inner.train_from_iterator(CORPUS, trainer(**options))
    return inner


def _bytes(splitter, normalizer=None, **options):
    alphabet, model = pre.ByteLevel.alphabet(), models.BPE(**options)
    parts = normalizer, splitter, decoders.ByteLevel()
    return _trained(model, trainers.BpeTrainer, *parts, initial_alphabet=alphabet)


def _sentencepiece(normalizer, splitter):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    model = models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    inner = _trained(model, trainers.BpeTrainer, None, pre.Metaspace(), decoder)
    whole = json.loads(inner.to_str())
    vocabulary = whole["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    inner = Tokenizer.from_str(json.dumps(whole))
    inner.normalizer, inner.pre_tokenizer = normalizer, splitter
    return inner


def _unigram(normalizer, splitter):
    parts = normalizer, splitter, decoders.Metaspace()
    return _trained(models.Unigram(), trainers.UnigramTrainer, *parts, unk_token="<unk>")


def _pieces(normalizer, splitter):
    model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=12)
    return _trained(model, trainers.WordPieceTrainer, normalizer, splitter, decoders.WordPiece())


KINDS = {
    "byte-level": lambda: _bytes(pre.Sequence([pre.Digits(True), pre.ByteLevel(True)])),
    "split bytes": lambda: _bytes(
        pre.Sequence(
            [pre.Split(Regex(CASED_WORDS), "isolated"), pre.ByteLevel(False, True, False)]
        ),
        norm.NFC(),
        ignore_merges=True,
    ),
    "sentencepiece": lambda: _sentencepiece(None, pre.Metaspace("▁", "first", False)),
    "old sentencepiece": lambda: _sentencepiece(
        norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]), None
    ),
    "unigram": lambda: _unigram(
        norm.Sequence([norm.Nmt(), norm.NFKC(), norm.Strip(), norm.Replace(Regex(" {2,}"), " ")]),
        pre.Metaspace(),
    ),
    "precompiled": lambda: _unigram(
        norm.Precompiled(charsmap({"\t": " ", "\u0301": "", "\ufb01": "fi", "e\u0301": "\u00e9"})),
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
    ),
    "wordpiece": lambda: _pieces(norm.BertNormalizer(), pre.BertPreTokenizer()),
    "whitespace": lambda: _pieces(
        norm.Sequence([norm.NFKD(), norm.StripAccents(), norm.Lowercase()]),
        pre.Sequence([pre.Whitespace(), pre.Punctuation("merged_with_next"), pre.Digits()]),
    ),
    "suffixes": lambda: _trained(
        models.BPE(unk_token="<unk>"),
        trainers.BpeTrainer,
        None,
        pre.Split(Regex(r"\b\w{,3}\d\b|\S+"), "removed", invert=True),
        decoders.BPEDecoder(),
        end_of_word_suffix="</w>",
    ),
}


def wrapped(inner, **options):
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return tf.PreTrainedTokenizerFast(tokenizer_object=inner, **names, **options)


@functools.cache
def tokenizer_of(kind):
    """With added tokens of every sort, and its own around a text."""
    inner = KINDS[kind]()
    inner.add_special_tokens([AddedToken("<mask>", lstrip=True, rstrip=True)])
    inner.add_tokens([AddedToken("Fjord", single_word=True), AddedToken("<x>", normalized=False)])
    ends = [("<s>", 1), ("</s>", 2)]
    inner.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    return wrapped(inner)


def letters(template=CHAT):
    """A token for each byte, after the special ones."""
    pieces = [*SPECIALS, *sorted(pre.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    inner.pre_tokenizer, inner.decoder = pre.ByteLevel(False, True, False), decoders.ByteLevel()
    inner.add_special_tokens(SPECIALS)
    return wrapped(inner, chat_template=template)
