{# Macros for the loops in which one invocation adds up products. #}

{#
  A counted loop that is tested at its end. lavapipe runs the body of any other loop once more,
  with no lane active. That costs a turn, and a load through an address is made all the same,
  beyond the end of its buffer.
#}
{% macro repeat(counter, first, end, stride=1, at_least_once=false) %}
{{ "" if at_least_once else "if (%s < %s) " % (first, end) }}{
  int {{ counter }} = {{ first }};
  do {
{{ caller() }}
  } while (({{ counter }} += {{ stride }}) < {{ end }});
}
{%- endmacro %}

{# Adds the product of each pair to `sum`, all of one `type`. #}
{% macro add(sum, type, pairs) %}
{% if tuning.fma %}
{% for a, b in pairs %}{{ sum }} = fma({{ type }}({{ a }}), {{ b }}, {{ sum }}); {% endfor %}
{% else %}
{{ sum }} = {{ sum }}{% for a, b in pairs %} + {{ a }} * {{ b }}{% endfor %};
{%- endif %}
{% endmacro %}

{#
  A fence is a branch that is never taken, and that uses sums. So the compiler finishes those
  before it, and does not interleave more sums than it has registers for. The fences of a shader
  lie between `open_fences` and `close_fences`, which must be given a value that is stored.
#}
{% macro open_fences() %}
{% if quirks.fences %}
bool never = workgroup() + int(gl_LocalInvocationID.x) < 0;
float fenced = 0.0;
{%- endif %}
{% endmacro %}

{% macro fence(vectors) %}
{% if quirks.fences %}
[[dont_flatten]] if (never) { {% for each in vectors %}fenced = fma(fenced, fma({{ each }}.x, {{ each }}.y, {{ each }}.z), {{ each }}.w); {% endfor %}}
{%- endif %}
{% endmacro %}

{% macro close_fences(stored) %}
{% if quirks.fences %}
if (never) {{ stored }} = fenced;
{%- endif %}
{% endmacro %}
