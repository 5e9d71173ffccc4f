{#
  One invocation keeps the sums of a few columns in a few rows, and neighbours have neighbouring
  columns of the same rows. So each weight is loaded, and unpacked, once per strip of rows. This is
  the kernel for a single row, and for quantized weights.

  Both operands are expressions, so the weights may be packed for any other template. Where a
  workgroup has several slices, they take turns with the steps, and join their sums in shared
  memory. The output is dense, [batch, row, column], and passes through the fused epilogue.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}

{% set lanes = tuning.strip.lanes %}
{% set tile_rows = range(tile.rows) %}
{% set tile_quads = range(tile.columns // 4) %}
layout(local_size_x = {{ lanes }}, local_size_y = {{ slices }}) in;

{% if slices > 1 %}
shared vec4 partial[{{ slices * lanes * tile.columns // 4 }}];  // [slice, quad, lane]
{% endif %}

void finish(int batch, int top, int row_end, int quad{% for m in tile_rows %}, vec4 sum{{ m }}{% endfor %}) {
{% for m in tile_rows %}
  int row{{ m }} = min(top + {{ m }}, row_end - 1);
{% endfor %}
  {{ epilogue | indent(2) }}
{% for m in tile_rows %}
  if (top + {{ m }} < row_end) {
    {{ stores[m] | indent(4) }}
  }
{% endfor %}
}

void main() {
  {{ head | indent(2) }}
  int lane = int(gl_LocalInvocationID.x), row_end = {{ rows.first }} + {{ rows.count }};
{% if tile.rows == 1 %}
  uint slab = uint(workgroup());
  int top = 0;
{% else %}
  uint strips = uint({{ rows.count }} + {{ tile.rows - 1 }}) / {{ tile.rows }}u, slab = uint(workgroup()) / strips;
  int top = {{ rows.first }} + int(uint(workgroup()) % strips) * {{ tile.rows }};
{% endif %}
  uint across = uint({{ bundles.count }} + {{ lanes - 1 }}) / {{ lanes }}u;
  int batch = int(slab / across), bundle = int(slab % across) * {{ lanes }} + lane;
  // An invocation beyond the last repeats that one, and stores nothing.
  bool surplus = batch >= {{ batches.count }} || bundle >= {{ bundles.count }};
  batch = {{ batches.first }} + min(batch, {{ batches.count }} - 1);
  bundle = {{ bundles.first }} + min(bundle, {{ bundles.count }} - 1);
{% for m in tile_rows %}
  int row{{ m }} = min(top + {{ m }}, row_end - 1);
{% endfor %}
  {{ per_tile | indent(2) }}
{% for m in tile_rows %}
  vec4 {% for q in tile_quads %}sum{{ m }}_{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}

  {{ sums.open_fences() }}
{% call sums.repeat("tap", 0, taps) %}
    {{ per_tap | indent(4) }}
  {% call sums.repeat("step", "int(gl_LocalInvocationID.y)" if slices > 1 else 0, steps, slices) %}
    {% for four in terms | batch(4) %}
      {% for statements, _, _ in four %}
      {{ statements | indent(6) }}
      {% endfor %}
      {% for m in tile_rows %}
        {% for q in tile_quads %}
          {% for _, left, weights in four %}
      {{ sums.add("sum%d_%d" % (m, q), "vec4", [(left[m], weights[q])]) }}
          {% endfor %}
      {{ sums.fence(["sum%d_%d" % (m, q)]) }}
        {% endfor %}
      {% endfor %}
    {% endfor %}
  {% endcall +%}
{% endcall +%}
  {{ sums.close_fences("sum0_0.x") }}

{% if slices > 1 %}
  int slice = int(gl_LocalInvocationID.y);
  {% for q in tile_quads %}
  partial[(slice * {{ tile_quads | length }} + {{ q }}) * {{ lanes }} + lane] = sum0_{{ q }};
  {% endfor %}
  barrier();
  if (slice != 0) return;
  for (int other = 1; other < {{ slices }}; ++other) {
  {% for q in tile_quads %}
    sum0_{{ q }} += partial[(other * {{ tile_quads | length }} + {{ q }}) * {{ lanes }} + lane];
  {% endfor %}
  }
{% endif %}
  if (surplus) return;
  int quad = bundle * {{ tile_quads | length }};
{% for q in tile_quads %}
  if (quad + {{ q }} < {{ quads }}) {
    finish(batch, top, row_end, quad + {{ q }}{% for m in tile_rows %}, sum{{ m }}_{{ q }}{% endfor %});
  }
{% endfor %}
}
