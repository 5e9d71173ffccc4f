{#
  The passes of a block. The including template defines `stage`, which puts an invocation's vectors
  of both operands into one half of shared memory, and `multiply`, which works on one half.

  The first fetch and the last product stand outside the loop. So its body has no branch, and the
  compiler can put all of a pass's arithmetic between its loads and their first use.
#}
{% macro fetch(pass) %}
{
  int pass = {{ pass }};
  {{ per_pass | indent(2) }}
{% for vector in lefts %}
  left{{ loop.index0 }} = {{ vector }};
{% endfor %}
{% for vector in rights %}
  right{{ loop.index0 }} = {{ vector }};
{% endfor %}
}
{% endmacro %}
vec4 {% for _ in lefts %}left{{ loop.index0 }}, {% endfor %}{% for _ in rights %}right{{ loop.index0 }}{{ ";" if loop.last else ", " }}{% endfor +%}
if (0 < {{ passes }}) {
  {{ fetch(0) | indent(2) }}
  {{ stage("0") | indent(2) }}
  barrier();
  int turn = 1;
  [[dont_unroll]] for (; turn < {{ passes }}; ++turn) {
    {{ fetch("turn") | indent(4) }}
    {{ multiply("(~turn & 1)") | indent(4) }}
    {{ stage("(turn & 1)") | indent(4) }}
    barrier();
  }
  {{ multiply("(~turn & 1)") | indent(2) }}
}
