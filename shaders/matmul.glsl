{#
  One invocation keeps a tile of sums in registers: `tile.rows` rows, `tuning.tiled.lanes` apart, by
  `tile.columns` columns. There is no shared memory and no barrier.

  The left operand is read in place, four values of the depth at a step. For a convolution, a row
  is an output pixel and a tap is a place in the window.

  The right operand is packed in slabs, one per batch and panel of `tile.columns` columns. A slab
  has `tile.columns` vectors per step: vector 4 * q + k holds columns 4 * q to 4 * q + 3 at the
  step's depth k. All invocations along x use the same slab, so they can share its loads.

  The output is dense, [batch, row, column], and passes through the fused epilogue.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}

layout(local_size_x = {{ tuning.tiled.lanes }}, local_size_y = {{ tuning.tiled.panels }}) in;

{% set rows = range(tile.rows) %}
{% set quad_range = range(tile.columns // 4) %}
{% set sharers = tuning.sharers %}
{% macro name_rows() %}
  {% for m in rows %}
  int row{{ m }} = min(first_row + {{ m * tuning.tiled.lanes }}, {{ row_end }} - 1);
  {% endfor %}
{% endmacro %}
void finish(int batch, int first_row, int quad{% for m in rows %}, vec4 sum{{ m }}{% endfor %}) {
{{ name_rows() }}
  {{ epilogue | indent(2) }}
{% for m in rows %}
  if (first_row + {{ m * tuning.tiled.lanes }} < {{ row_end }}) {
    {{ stores[m] | indent(4) }}
  }
{% endfor %}
}

void main() {
  int slab = int(uint(workgroup()) / uint({{ row_blocks }}));
  int first_row = (workgroup() - slab * {{ row_blocks }}) * {{ tile.rows * tuning.tiled.lanes }} +
                  int(gl_LocalInvocationID.x) + {{ row_start }};
{% if tuning.tiled.panels > 1 %}
  slab = slab * {{ tuning.tiled.panels }} + int(gl_LocalInvocationID.y);
{% endif %}
  // An invocation beyond the last slab or row repeats that one, and stores nothing.
  if (slab >= {{ slab_count }}) first_row = {{ row_end }};
  slab = min(slab, {{ slab_count }} - 1);
{% if has_batches %}
  int batch = int(uint(slab) / uint({{ panel_count }}));
  int panel = {{ panel_start }} + slab - batch * {{ panel_count }};
  batch += {{ batch_start }};
  slab = batch * {{ panels }} + panel;
{% else %}
  slab += {{ panel_start }};
  int batch = 0, panel = slab;
{% endif %}
  int slab_at = ({{ first_weight }} >> 2) + slab * {{ slab_vectors }};
{% if sharers > 1 %}
  slab_at += int(gl_SubgroupInvocationID) & {{ sharers - 1 }};
{% endif %}
{{ name_rows() }}
  {{ per_tile | indent(2) }}
{% for m in rows %}
  vec4 {% for q in quad_range %}sum{{ m }}_{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}

{% macro one_tap() %}
    {{ per_tap | indent(4) }}
    int at = slab_at{{ " + tap * steps * %d" % tile.columns if has_taps }};
  {# A counter that may differ between lanes stays a vector, which is the cheaper to test. #}
  {% call sums.repeat("step", "int(never)" if quirks.fences else 0, "steps", at_least_once=true) %}
      {{ per_step | indent(6) }}
    {% for q in quad_range %}
      {% for v in range(4 * q, 4 * q + 4) %}
        {% if sharers == 1 %}
      vec4 w{{ v }} = {{ weights[v] }};
        {% else %}
          {% if v % sharers == 0 %}
      vec4 part{{ v // sharers }} = {{ weights[v] }};
          {% endif %}
          {% set share = "subgroupQuadBroadcast" if tuning.weights == "quad" else "subgroupShuffle" %}
      vec4 w{{ v }} = {{ share }}(part{{ v // sharers }}, {{ v % sharers }}u);
        {% endif %}
      {% endfor %}
      {% for m in rows %}
      {{ sums.add("sum%d_%d" % (m, q), "vec4", zip(left[m], names("w{}", range(4 * q, 4 * q + 4)))) }}
      {% endfor %}
      {{ sums.fence(names("sum{}_%d" % q, rows)) }}
    {% endfor %}
      at += {{ tile.columns }};
  {% endcall %}
{% endmacro %}
  int steps = {{ steps }};
  {{ sums.open_fences() }}
  if ({{ "min(steps, %s)" % taps if has_taps else "steps" }} > 0) {
{% if has_taps %}
  {% call sums.repeat("tap", 0, taps, at_least_once=true) %}{{ one_tap() }}{% endcall +%}
{% else %}
{{ one_tap() }}
{% endif %}
  }
  {{ sums.close_fences("sum0_0.x") }}

  int quad = panel * {{ tile.columns // 4 }};
{% for q in quad_range %}
  if (quad + {{ q }} < {{ quads }}) {
    finish(batch, first_row, quad + {{ q }}{% for m in rows %}, sum{{ m }}_{{ q }}{% endfor %});
  }
{% endfor %}
}
