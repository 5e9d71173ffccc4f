{#
  One invocation keeps the sums of a few columns in a few rows, and neighbours have neighbouring
  columns of the same rows. So each weight is loaded, and unpacked, once per strip of rows. This is
  the kernel for a single row, and for quantized weights.

  Both operands are expressions, so the weights may be packed for any other template. Where a
  workgroup has several slices, they take turns with the steps, and join their sums in shared
  memory. The output is dense, [batch, row, column], and passes through the fused epilogue.

  With `bits`, the one row is multiplied by the weights' integers, a few words at a step. Their scale
  and offset are then applied to that sum, and not to each weight.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}
{% import "include/slices.glsl" as slicing %}

{% set tile_rows = range(tile.rows) %}
{% set tile_quads = range(tile.columns // 4) %}
layout(local_size_x = {{ lanes }}, local_size_y = {{ slices }}) in;

{{ slicing.declare(lanes, slices, tile_quads | length) }}
{% if bits %}
// One term of four columns. An int4 is 8 too large, as a byte that most GPUs convert in one step.
vec4 integers_of(ivec4 words, int term) {
  {% if bits == 4 %}
  uvec4 bytes = (uvec4(words) ^ 0x88888888u) >> 4 * (term & 1) & 0x0F0F0F0Fu;
  return vec4(bytes >> term / 2 * 8 & 255u);
  {% else %}
  return vec4(bitfieldExtract(words, 8 * term, 8));
  {% endif %}
}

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
{% if has_one_row %}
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
    {% if bits %}
      float left_sum = 0.0;
      vec4 {% for q in tile_quads %}run{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
      {% for weights, lefts in fours %}
        {% set first = 4 * loop.index0 %}
        {% for statements, words in weights %}
          {% set term, left = (first + loop.index0) % (32 // bits), lefts[0][0][loop.index0] %}
      {{ statements | indent(6) }}
      left_sum += {{ left }};
          {% for q in tile_quads %}
      run{{ q }} = fma(vec4({{ left }}), integers_of({{ words[q] }}, {{ term }}), run{{ q }});
          {% endfor %}
        {% endfor %}
      {% endfor %}
      {{ scaling | indent(6) }}
      {% for scale, offset in factors %}
      sum0_{{ loop.index0 }} += (run{{ loop.index0 }}{{ " - 8.0 * left_sum" if bits == 4 }}) * {{ scale }}{{ " + left_sum * %s" % offset if has_offsets }};
      {% endfor %}
    {% endif %}
    {% for weights, lefts in fours if not bits %}
      {% for statements, _ in weights %}
      {{ statements | indent(6) }}
      {% endfor %}
      {% for left, statements in lefts %}
        {% set m = loop.index0 %}
        {% if statements %}
      {{ statements | indent(6) }}
        {% endif %}
        {% for q in tile_quads %}
          {% for _, columns in weights %}
      {{ sums.add("sum%d_%d" % (m, q), "vec4", [(left[loop.index0], columns[q])]) }}
          {% endfor %}
      {{ sums.fence(["sum%d_%d" % (m, q)]) }}
        {% endfor %}
      {% endfor %}
    {% endfor %}
  {% endcall +%}
{% endcall +%}
  {{ sums.close_fences("sum0_0.x") }}

  {{ slicing.join(lanes, slices, tile_quads | length) | indent(2) }}
  if (surplus) return;
  int quad = bundle * {{ tile_quads | length }};
{% for q in tile_quads %}
  if (quad + {{ q }} < {{ quads }}) {
    finish(batch, top, row_end, quad + {{ q }}{% for m in tile_rows %}, sum{{ m }}_{{ q }}{% endfor %});
  }
{% endfor %}
}
