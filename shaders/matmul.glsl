{#
  One invocation keeps a tile of float32 sums in registers, as include/tiles.glsl describes.

  The left operand is read in place, four values of the depth at a step. For a convolution, a row
  is an output pixel and a tap is a place in the window.

  The right operand is packed in slabs, one per batch and panel of `tile.columns` columns. A slab
  has `tile.columns` vectors per step: vector 4 * q + k holds columns 4 * q to 4 * q + 3 at the
  step's depth k. All lanes use the same slab, so they can share its loads.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}
{% import "include/tiles.glsl" as tiles with context %}

{% set rows = range(tile.rows) %}
{% set sharers = tuning.sharers %}
{{ tiles.functions() }}
void main() {
{{ tiles.start() }}
  int slab_at = ({{ first_weight }} >> 2) + slab * {{ slab_vectors }};
{% if sharers > 1 %}
  slab_at += int(gl_SubgroupInvocationID) & {{ sharers - 1 }};
{% endif %}

{% macro multiply(s, q, left, weights) %}
  {% for v in range(4 * q, 4 * q + 4) %}
    {% if sharers == 1 %}
      vec4 w{{ s }}_{{ v }} = {{ weights[v] }};
    {% else %}
      {% if v % sharers == 0 %}
      vec4 part{{ s }}_{{ v // sharers }} = {{ weights[v] }};
      {% endif %}
      {% set share = "subgroupQuadBroadcast" if tuning.weights == "quad" else "subgroupShuffle" %}
      vec4 w{{ s }}_{{ v }} = {{ share }}(part{{ s }}_{{ v // sharers }}, {{ v % sharers }}u);
    {% endif %}
  {% endfor %}
  {% for m in rows %}
      {{ sums.add("sum%d_%d" % (m, q), "vec4", zip(left[m], names("w%d_{}" % s, range(4 * q, 4 * q + 4)))) }}
  {% endfor %}
{% endmacro %}
{% macro one_tap() %}
    {{ per_tap | indent(4) }}
    int at = slab_at{{ " + tap * turns * %d" % (tile.columns * steps | length) if has_taps }};
  {# A counter that may differ between lanes stays a vector, which is the cheaper to test. #}
  {% call sums.repeat("turn", "int(never)" if quirks.fences else 0, "turns", at_least_once=true) %}
    {% for together in steps | batch(steps | length if quirks.fences else 1) %}
      {% set first = loop.index0 * together | length %}
      {% for statements, _, _ in together %}
      {{ statements | indent(6) }}
      {% endfor %}
      {% for q in range(tile.columns // 4) %}
        {% for _, left, weights in together %}
{{ multiply(first + loop.index0, q, left, weights) }}
        {% endfor %}
      {{ sums.fence(names("sum{}_%d" % q, rows)) }}
      {% endfor %}
    {% endfor %}
      at += {{ tile.columns * steps | length }};
  {% endcall %}
{% endmacro %}
  int turns = {{ turns }};
  {{ sums.open_fences() }}
  if ({{ "min(turns, %s)" % taps if has_taps else "turns" }} > 0) {
{% if has_taps %}
  {% call sums.repeat("tap", 0, taps, at_least_once=true) %}{{ one_tap() }}{% endcall +%}
{% else %}
{{ one_tap() }}
{% endif %}
  }
  {{ sums.close_fences("sum0_0.x") }}

{{ tiles.end() }}
}
