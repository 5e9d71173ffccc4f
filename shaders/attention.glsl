{#
  One invocation takes one query and one part of the keys, a few keys at a turn. It keeps the
  weighted sum of their values in registers, relative to the greatest score so far, so no score is
  ever stored. A workgroup has neighbouring queries of the heads that read the same keys. Without
  `steps`, the products are written out, and the query stays in registers too. Values from a narrow
  cache are codes, whose `scales` join the weights.

  The output is [batch, part, query, head, value]. With several parts, the sums are left
  undivided, and the greatest score and the total weight follow each row.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}

{% set group = range(tuning.attention.keys_at_once) %}
{% set quads = range(values | length) %}
layout(local_size_x = {{ tuning.attention.queries_at_once }}) in;

void main() {
  {{ head | indent(2) }}
  uint row_blocks = uint({{ rows.count }} + {{ tuning.attention.queries_at_once - 1 }}) / {{ tuning.attention.queries_at_once }}u;
  uint slab = uint(workgroup()) / row_blocks;
  int top = {{ rows.first }} + int(uint(workgroup()) % row_blocks) * {{ tuning.attention.queries_at_once }};
  int batch = int(slab / {{ parts }}u), part = int(slab % {{ parts }}u);
  if (batch >= {{ batches.count }}) return;
  batch += {{ batches.first }};
  int own_row = top + int(gl_LocalInvocationID.x), row = min(own_row, {{ rows.first }} + {{ rows.count }} - 1);
  {{ setup | indent(2) }}
  int turns = int(uint({{ filled }} + {{ parts * group | length - 1 }}) / {{ parts * group | length }}u);  // of each part
  int end = min((part + 1) * turns * {{ group | length }}, {{ filled }});
{% if causal %}
  end = min(end, int(uint(top + {{ tuning.attention.queries_at_once - 1 }}) / {{ heads_per_key }}u) + 1);
{% endif %}
  vec4 {% for q in quads %}sum{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
  float peak = -F32_INF, total = 0.0;

  {{ sums.open_fences() }}
  int first_turn = part * turns, end_turn = int(uint(end + {{ group | length - 1 }}) / {{ group | length }}u);

{% macro multiply(loads, query, keys) %}
      {{ loads | indent(6) }}
  {% for j in group %}
      {{ sums.add("product%d" % j, "float", zip(query, keys[j])) }}
  {% endfor %}
{% endmacro %}
{% call sums.repeat("turn", "first_turn", "end_turn") %}
    {{ per_turn | indent(4) }}
    float {% for j in group %}product{{ j }} = 0.0{{ ";" if loop.last else ", " }}{% endfor +%}
{% if steps is none %}
  {% for step in products %}
{{ multiply(*step) }}
      {{ sums.fence(names("vec4(product{})", group)) }}
  {% endfor %}
{% else %}
  {% call sums.repeat("step", 0, steps) %}{{ multiply(*products[0]) }}{% endcall +%}
{% endif %}
    {{ scoring | indent(4) }}
    // The peak need not heed a NaN, which reaches the result through the weights.
    float before = peak;
{% for score in scores %}
    peak = max(peak, {{ score }});
{% endfor %}
    float base = mix(peak, 0.0, floatBitsToUint(peak) == 0xFF800000u);
    float fading = f32_exp(before - base);
    total *= fading;
{% for score in scores %}
    float weight{{ loop.index0 }} = f32_exp({{ score }} - base);
    total += weight{{ loop.index0 }};
{% endfor %}
{% for scale in scales %}
    weight{{ loop.index0 }} *= {{ scale }};
{% endfor %}
{% for loads, vectors in values %}
  {% set sum = "sum%d" % loop.index0 %}
    {{ loads | indent(4) }}
    {{ sum }} *= fading;
    {{ sums.add(sum, "vec4", zip(names("weight{}", group), vectors)) }}
    {{ sums.fence([sum]) }}
{% endfor %}
{% endcall +%}
  {{ sums.close_fences("sum0.x") }}

  if (own_row != row) return;
{% if parts == 1 %}
  // A query that sees no key gives zeros.
  float share = mix(1.0 / total, 0.0, f32_magnitude(total) == 0);
  {% for q in quads %}
  sum{{ q }} *= share;
  {% endfor %}
{% endif %}
  {{ finish | indent(2) }}
}
