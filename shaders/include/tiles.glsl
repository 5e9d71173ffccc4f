{#
  What the products in register tiles share. An invocation has `tile.rows` rows, `spacing` apart, by
  `tile.columns` columns, which are one panel of the packed weights. A workgroup has `lanes`
  invocations along the rows, for each of `across` panels.

  The output is dense, [batch, row, column], and passes through the fused epilogue.
#}
{% import "include/recompute.glsl" as recompute with context %}
{% set rows = range(tile.rows) %}
{% set quad_range = range(tile.columns // 4) %}

{% macro name_rows() %}
  {% for m in rows %}
  int row{{ m }} = min(first_row + {{ m * spacing }}, {{ row_end }} - 1);
  {% endfor %}
{% endmacro %}

{% macro functions(slices=1) %}
layout(local_size_x = {{ lanes * across }}, local_size_y = {{ slices }}) in;

{{ recompute.functions() }}
void finish(int batch, int first_row, int quad{% for m in rows %}, vec4 sum{{ m }}{% endfor %}) {
{{ name_rows() }}
  {{ epilogue | indent(2) }}
{% for m in rows %}
  {{ "if (first_row + %d < %s) " % (m * spacing, row_end) if m or not is_compact }}{
    {{ stores[m] | indent(4) }}
  }
{% endfor %}
}
{% endmacro %}

{# Finds `batch`, `panel`, the `slab` that those two are, and the rows; and clears the sums. #}
{% macro start() %}
  int slab = int(uint(workgroup()) / uint({{ neighbours }}));
  int row_block = workgroup() - slab * {{ neighbours }};
{% if tuning.tiled.cached_bytes %}
  // Neighbouring workgroups share their slab, or else their rows.
  ivec2 place = mix(ivec2(slab, row_block), ivec2(row_block, slab), bvec2({{ shares_rows }} != 0));
  slab = place.x, row_block = place.y;
{% endif %}
  int first_row = row_block * {{ tile.rows * lanes }} + {{ row_start }} +
                  int(gl_LocalInvocationID.x{{ " %% %du" % lanes if across > 1 }}){{ " * %d" % tile.rows if spacing != lanes }};
{% if across > 1 %}
  slab = slab * {{ across }} + int(gl_LocalInvocationID.x / {{ lanes }}u);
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
{{ name_rows() }}
  {{ per_tile | indent(2) }}
{% for m in rows %}
  vec4 {% for q in quad_range %}sum{{ m }}_{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
{% endmacro %}

{% macro end() %}
  int quad = panel * {{ tile.columns // 4 }};
  {{ recompute.settle(tile.rows, tile.columns // 4, "first_row", spacing, row_end, "quad", 1, quads) | indent(2) }}
{% set count = tile.columns // 4 %}
{% macro finish(q) %}finish(batch, first_row, quad + {{ q }}{% for m in rows %}, sum{{ m }}_{{ q }}{% endfor %});{% endmacro %}
{% if is_compact %}
  if (first_row >= {{ row_end }}) return;
{% endif %}
{% if tuning.tiled.epilogue == "loop" %}
  // Registers have no index, so each turn moves the later sums down.
  int end = min(quad + {{ count }}, {{ quads }});
  [[dont_unroll]] do {
    {{ finish(0) }}
  {% for m in rows %}
    {% for q in range(count - 1) %}sum{{ m }}_{{ q }} = sum{{ m }}_{{ q + 1 }}; {% endfor +%}
  {% endfor %}
  } while (++quad < end);
{% else %}
  {% for q in quad_range %}
  {{ "if (quad + %d < %s) " % (q, quads) if has_edge or not is_compact }}{
    {{ finish(q) }}
  }
  {% endfor %}
{% endif %}
{% endmacro %}
