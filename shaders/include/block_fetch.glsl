{# An invocation's vectors of both operands for one pass. #}
vec4 {% for _ in lefts %}left{{ loop.index0 }}, {% endfor %}{% for _ in rights %}right{{ loop.index0 }}{{ ";" if loop.last else ", " }}{% endfor +%}
if (turn < {{ passes }}) {
  int pass = turn;
  {{ per_pass | indent(2) }}
{% for vector in lefts %}
  left{{ loop.index0 }} = {{ vector }};
{% endfor %}
{% for vector in rights %}
  right{{ loop.index0 }} = {{ vector }};
{% endfor %}
}
