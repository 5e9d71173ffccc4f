{#
  One invocation keeps a tile of sums in registers: `tile.rows` rows, `target.lanes` apart, by
  `tile.columns` columns. There is no shared memory and no barrier.

  The left operand is read in place, four values of the depth at a step. For a convolution, a row
  is an output pixel and a tap is a place in the window.

  The right operand is packed in slabs, one per batch and panel of `tile.columns` columns. A slab
  has `tile.columns` vectors per step: vector 4 * q + k holds columns 4 * q to 4 * q + 3 at the
  step's depth k. All invocations along x use the same slab, so they can share its loads.

  The output is dense, [batch, row, column], and passes through the fused epilogue.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ target.lanes }}, local_size_y = {{ target.panels }}) in;

{% set rows = range(tile.rows) %}
{% set quad_range = range(tile.columns // 4) %}
{% set sharers = target.sharers %}
{% macro name_rows() %}
  {% for m in rows %}
  int row{{ m }} = min(first_row + {{ m * target.lanes }}, {{ row_end }} - 1);
  {% endfor %}
{% endmacro %}
void finish(int batch, int first_row, int quad{% for m in rows %}, vec4 sum{{ m }}{% endfor %}) {
{{ name_rows() }}
  {{ epilogue | indent(2) }}
{% for m in rows %}
  if (first_row + {{ m * target.lanes }} < {{ row_end }}) {
    {{ stores[m] | indent(4) }}
  }
{% endfor %}
}

void main() {
  int slab = int(uint(workgroup()) / uint({{ row_blocks }}));
  int first_row = (workgroup() - slab * {{ row_blocks }}) * {{ tile.rows * target.lanes }} +
                  int(gl_LocalInvocationID.x) + {{ row_start }};
{% if target.panels > 1 %}
  slab = slab * {{ target.panels }} + int(gl_LocalInvocationID.y);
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
  int at = ({{ first_weight }} >> 2) + slab * {{ slab_vectors }};
{% if sharers > 1 %}
  at += int(gl_SubgroupInvocationID) & {{ sharers - 1 }};
{% endif %}
{{ name_rows() }}
  {{ per_tile | indent(2) }}
{% for m in rows %}
  vec4 {% for q in quad_range %}sum{{ m }}_{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}

  {{ "for (int tap = 0; tap < %s; ++tap) {" % taps if has_taps else "{" }}
    {{ per_tap | indent(4) }}
    for (int step = 0; step < {{ steps }}; ++step, at += {{ tile.columns }}) {
      {{ per_step | indent(6) }}
{% for q in quad_range %}
  {% for v in range(4 * q, 4 * q + 4) %}
    {% if sharers == 1 %}
      vec4 w{{ v }} = {{ fetch("at + %d" % v) }};
    {% else %}
      {% if v % sharers == 0 %}
      vec4 part{{ v // sharers }} = {{ fetch("at + %d" % v) }};
      {% endif %}
      {% set share = "subgroupQuadBroadcast" if target.weights == "quad" else "subgroupShuffle" %}
      vec4 w{{ v }} = {{ share }}(part{{ v // sharers }}, {{ v % sharers }}u);
    {% endif %}
  {% endfor %}
  {% for m in rows %}
    {% set sum = "sum%d_%d" % (m, q) %}
    {% if target.fma %}
      {% for k in range(4) %}
      {{ sum }} = fma(vec4({{ left[m][k] }}), w{{ 4 * q + k }}, {{ sum }});
      {% endfor %}
    {% else %}
      {{ sum }} = {{ sum }}{% for k in range(4) %} + {{ left[m][k] }} * w{{ 4 * q + k }}{% endfor %};
    {% endif %}
  {% endfor %}
{% endfor %}
    }
  }

  int quad = panel * {{ tile.columns // 4 }};
{% for q in quad_range %}
  if (quad + {{ q }} < {{ quads }}) {
    finish(batch, first_row, quad + {{ q }}{% for m in rows %}, sum{{ m }}_{{ q }}{% endfor %});
  }
{% endfor %}
}
