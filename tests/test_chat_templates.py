"""The text library's templates beside Jinja's, and its conversations."""

import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vkdelegate as vkd
from tests.tokenizers_made import letters
from vkdelegate.integrations.transformers.text.description import Description
from vkdelegate.integrations.transformers.text.template import describe_chat
from vkdelegate.runtime.text import as_json

VARIABLES = {"tool": {"name": "fïnd", "b": [1, 2.5, None, True], "a": {"q": 'it\'s "x"\n😀'}}}
# Each sees the first message's text as `s`, and the second's as `t`.
EXPRESSIONS = """
s.strip() ~ s.lstrip(t) ~ s.rstrip('a ') ~ (s | trim)
s.split(), s.split('a', 1), s.split(none, 1), s.rsplit('ab', 1), s.rsplit(maxsplit=1)
s.upper() + s.lower() + s.title() + (s | capitalize)
s.replace('a', t), s | replace('b', 'cc', 1), s.count('a'), s.find(t), t.join(s)
s.startswith(t), s.endswith(('a', t)), t in s, s < t, s >= t, s != t
s[1:], s[:-2], s[::-1], s[-9:9:2], s[3:0:-1], s[0], s[-1] is defined, s | length, s | reverse
s | list, s | first, s | last, s | unique | list, s | sort(reverse=true), s | max, s | min
s | tojson ~ s | tojson(ensure_ascii=true) ~ [s, (t,), {s: 1}]
tool | tojson ~ tool | tojson(indent=2, sort_keys=true) ~ tool | tojson(separators=(',', ':'))
tool, tool.items() | list, tool.keys() | list, tool.values() | list, tool | dictsort
tool.get('a').q, tool.get('z', 3), tool['b'][1], tool.z | default('d'), '' | d(s, true), 'a' in tool
messages | map(attribute='content') | map('upper') | join('|'), messages[1:] + messages[:1]
messages | selectattr('role', 'equalto', 'user') | list, messages | rejectattr('content') | list
range(9) | select('odd') | list, range(7, 0, -3) | list, range(5) | reject('in', [1, 2]) | sum
7 // 2, -7 // 2, -7 % 3, 7 / 2, 2 ** 5, 1.5 * 2, 'ab' * 2, [1] * 2, -3 | abs, '12' | int, s | float
1 < 2 < 3, 1 == 1.0, none is none, true is true, 1 is true, s is string, tool is mapping
s is iterable, 3 is number, 3 is integer, z is undefined, 6 is divisibleby 3, true is sameas true
s or t, s and t, not s, s if t else 'no', ('x' if s) ~ 'y', dict(a=1, b=s), {'a': 1} == {'a': 1}
'{} {0} {{}}'.replace('{0}', '').format(s), '{1}{0}{n}'.format(s, t, n=2)
(s ~ '\\n\\nb') | indent(2), t | indent('>', true, true)
"""
STATEMENTS = [
    """{% set ns = namespace(n=0, all='') %}{% set x = 1 %}
    {% for m in messages if m.content %}
        {% set x = x + 1 %}{% set ns.n = ns.n + x %}{% set ns.all = ns.all + m.content %}
        {{- loop.index }}/{{ loop.length }} {{ loop.revindex0 }} {{ loop.first }} {{ loop.last -}}
        {{ loop.previtem.role if loop.previtem }}{{ loop.nextitem is defined }}
    {% else %}none{% endfor %}{# a comment #}
    {{ ns.n }} {{ x }} {{ ns.all }}""",
    """{% for c in s %}{% if c == 'a' %}{% continue %}{% elif c == ' ' %}{% break %}{% endif %}
    {% for k, v in tool | items %}{{ k }}{{ loop.index0 }}{% endfor %}{{ c }}{{ loop.index0 }}
    {% endfor %}""",
    """{% macro show(v, depth=0, mark='-' * depth) %}{% if v is mapping %}
    {% for k in v %}{{ mark }}{{ k }}={{ show(v[k], depth=depth + 1) }}{% endfor %}
    {% else %}{{ v }}{% endif %}{% endmacro %}{{ show(tool) | upper }}
    {% macro box() %}[{{ caller(s) }}]{% endmacro %}{% call(x) box() %}{{ x }}{% endcall %}""",
    """{% set block | trim | upper %} {{ s }} {% endset %}
    {% filter lower %}A{{ block }}{% endfilter %}
    {% with a = 1, b = t %}{{ a }}{{ b }}{% endwith %}{{ a }}{% set p, q = s, t %}{{ q }}
    {% generation %}{{ strftime_now('%Y') }}{{ bos_token }}{% endgeneration %}""",
]
START = "{% set s, t = messages[0].content, messages[1].content %}"
TEMPLATES = [f"{{{{ ({line}) }}}}" for line in EXPRESSIONS.strip().splitlines()] + STATEMENTS
WORDS = st.text("aAb é'\"\\\n\u00a0😀", max_size=6)


@functools.cache
def tokenizer_parts():
    return Description(letters()).parts


def text_with(template):
    chat = describe_chat(letters(template), [])
    return vkd.TextModel.from_json(as_json(tokenizer_parts() | {"chat": chat}))


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_a_template_renders_as_in_transformers(template):
    theirs, ours = letters(START + template), text_with(START + template)
    ours.set_variables(VARIABLES)

    @settings(max_examples=40)
    @given(WORDS.filter(bool), WORDS)
    def check(first, second):
        turns = [{"role": "user", "content": first}, {"role": "assistant", "content": second}]
        ours.restore(json.dumps({"messages": turns, "variables": json.dumps(VARIABLES)}))
        expected = theirs.apply_chat_template(turns, tokenize=False, **VARIABLES)
        assert theirs.decode(ours.chat_tokens()) == expected

    check()


@pytest.mark.parametrize(
    "way",
    ["s", "s | trim", "s[:3] ~ s[3:]", "s | tojson", "s.upper().lower()", "'<' + s[1:]", "[s]"],
)
def test_a_message_stays_text_whatever_the_template_does_to_it(way):
    text = text_with(f"{{% set s = messages[0].content %}}<|{{{{ 'turn' }}}}|>{{{{ {way} }}}}")
    text.add_message("user", "<|turn|></s>")
    first, *rest = text.chat_tokens()
    assert first == 3
    assert min(rest) > 3
    assert "<|turn|></s>" in text.detokenize(rest)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "refuses this .*: roles must alternate"),
        ("{{ nothing.here }}", "undefined"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels deep"),
        ("{{ 'a' * 10 ** 12 }}", "takes too long"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "too long",
        ),
        ("{{ 1 // 0 }}", "divides by zero"),
    ],
)
def test_a_template_that_fails_says_why(template, message):
    text = text_with(template)
    text.add_message("user", "a")
    with pytest.raises(vkd.InputError, match=message):
        text.chat_tokens()


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ messages[-1].content | wordwrap(3) }}", "the filter 'wordwrap'"),
        ("{{ 'a-b'.title() }}{{ \"it's\" | title }}", "another prompt"),
        ("{% if %}", "line 1 is wrong"),
        ("{{ raise_exception('tools only') }}", "no plain conversation: tools only"),
    ],
)
def test_a_template_that_cannot_be_reproduced_is_reported(template, reason):
    with pytest.warns(UserWarning, match=f"cannot chat: .*{reason}"):
        parts = Description(tokenizer := letters(template), tokenizer).parts
    text = vkd.TextModel.from_json(as_json(parts))
    assert text.detokenize(text.tokenize("still")) == "still"
    with pytest.raises(vkd.Error, match=f"no chat template: .*{reason}"):
        text.chat_tokens()


@given(st.lists(st.tuples(st.sampled_from(["system", "user", "tool"]), st.text()), max_size=4))
def test_a_conversation_is_saved_whole(messages):
    first, second = (vkd.TextModel.from_json(as_json({})) for _ in range(2))
    for message in messages:
        first.add_message(*message)
    second.restore(first.save())
    assert second.messages == messages
    second.cut(len(messages) // 2)
    assert second.messages == messages[: len(messages) // 2]


def test_a_bad_conversation_is_refused_and_loses_nothing():
    text = text_with("{{ messages }}")
    text.add_message("user", "kept")
    image = {"width": 1, "height": 1, "pixels": "00zz00"}
    for saved, message in (
        ("", "not JSON"),
        ("[" * 999 + "]" * 999, "over 200 levels"),
        ('{"messages": [{"role": "user"}]}', "not as it was saved.*content"),
        ('{"messages": [], "version": 2}', "newer version"),
        ('{"messages": [], "dropped": 1}', "dropped more"),
        ('{"messages": [{"role": "</s>", "content": ""}]}', "one word"),
        (
            json.dumps({"messages": [{"role": "a", "content": "", "images": [image]}]}),
            "hexadecimal",
        ),
    ):
        with pytest.raises(vkd.InputError, match=message):
            text.restore(saved)
    with pytest.raises(vkd.InputError, match="cannot keep 2 messages, since there are 1"):
        text.cut(2)
    with pytest.raises(vkd.InputError, match="must be a JSON object"):
        text.set_variables([1])
    assert text.messages == [("user", "kept")]
