{#
  One workgroup computes a block of the product. Each invocation keeps a tile of it in registers,
  whose rows and groups of four columns are spread evenly over the block.

  In each pass, the workgroup fetches `block.depth` terms of both operands into registers, works
  on those of the pass before from shared memory meanwhile, and then puts the new ones into the
  other half of shared memory. So a pass has one barrier, and its loads are hidden behind sums.

  The left operand is read in place, as in matmul.glsl. The right one is packed in slabs, one per
  batch and panel of `block.columns` columns, each a row-major [terms, block.columns]. The output
  is dense, [batch, row, column], and passes through the fused epilogue.

  With `halves`, shared memory and the sums of a run of steps are float16.
#}
{% include "include/prelude.glsl" %}
{% import "include/recompute.glsl" as recompute with context %}

{% set tile_rows = range(block.tile.rows) %}
{% set tile_quads = range(block.tile.columns // 4) %}
{% set lanes = block.rows // block.tile.rows %}
{% set across = block.columns // block.tile.columns %}
{% set steps = block.depth // 4 %}
{% set left_size = steps * block.rows %}
{% set right_size = steps * block.columns %}
{% set row_stride = block.invocations // steps %}
{% set vector, adder = ("f16vec4", "run") if halves else ("vec4", "sum") %}
layout(local_size_x = {{ block.invocations }}) in;

// Rows are twisted by the step, so that the invocations that store one row meet different banks.
shared {{ vector }} left_block[{{ 2 * left_size }}];    // [half, step, row]: four terms of one row
shared {{ vector }} right_block[{{ 2 * right_size }}];  // [half, term, quad]: one term of four columns

{{ recompute.functions() }}
void finish(int batch, int first_row, int row_end, int quad{% for m in tile_rows %}, vec4 sum{{ m }}{% endfor %}) {
{% for m in tile_rows %}
  int row{{ m }} = min(first_row + {{ m * lanes }}, row_end - 1);
{% endfor %}
  {{ epilogue | indent(2) }}
{% for m in tile_rows %}
  if (first_row + {{ m * lanes }} < row_end) {
    {{ stores[m] | indent(4) }}
  }
{% endfor %}
}

{% macro multiply(half) %}
{
  int at_left = {{ half }} * {{ left_size }};
  int at_right = {{ half }} * {{ right_size }} + column;
{% for m in tile_rows if halves %}
  f16vec4 {% for q in tile_quads %}run{{ m }}_{{ q }} = f16vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
  [[unroll]] for (int step = 0; step < {{ steps }}; ++step) {
{% for m in tile_rows %}
    {{ vector }} a{{ m }} = left_block[at_left + step * {{ block.rows }} + (lane ^ step & {{ twist }}) + {{ m * lanes }}];
{% endfor %}
{% for k in range(4) %}
  {% for q in tile_quads %}
    {{ vector }} w{{ k }}_{{ q }} = right_block[at_right + step * {{ block.columns }} + {{ k * block.columns // 4 + q * across }}];
    {% for m in tile_rows %}
    {{ adder }}{{ m }}_{{ q }} = fma({{ vector }}(a{{ m }}[{{ k }}]), w{{ k }}_{{ q }}, {{ adder }}{{ m }}_{{ q }});
    {% endfor %}
  {% endfor %}
{% endfor %}
{% if halves %}
    if (step % {{ run_steps }} == {{ run_steps - 1 }}) {
  {% for m in tile_rows %}
    {% for q in tile_quads %}
      sum{{ m }}_{{ q }} += vec4(run{{ m }}_{{ q }});
      run{{ m }}_{{ q }} = f16vec4(0);
    {% endfor %}
  {% endfor %}
    }
{% endif %}
  }
}
{% endmacro %}

{% macro stage(half) %}
{
  int at_left = {{ half }} * {{ left_size }} + own_step * {{ block.rows }};
{% for _ in lefts %}
  {% set first = loop.index0 * row_stride %}
  {{ "if (own_row < %d) " % (block.rows - first) if first + row_stride > block.rows }}left_block[at_left + (own_row + {{ first }} ^ own_step & {{ twist }})] = {{ vector }}(left{{ loop.index0 }}{{ left_factor }});
{% endfor %}
{% for term, quad in places %}
  {% set first = loop.index0 * block.invocations %}
  {{ "if (thread < %d) " % (right_size - first) if first + block.invocations > right_size }}right_block[{{ half }} * {{ right_size }} + {{ term }} * {{ block.columns // 4 }} + {{ quad }}] = {{ vector }}(right{{ loop.index0 }});
{% endfor %}
}
{% endmacro %}

void main() {
{% filter indent(2, first=True) %}
{% include "include/block_start.glsl" %}
{% endfilter %}
  int lane = int(uint(thread) / {{ across }}u), column = int(uint(thread) % {{ across }}u);
{% for m in tile_rows %}
  vec4 {% for q in tile_quads %}sum{{ m }}_{{ q }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}

{% filter indent(2, first=True) %}
{% include "include/block_passes.glsl" %}
{% endfilter %}

  if (surplus) return;
  int quad = panel * {{ block.columns // 4 }} + column;
  {{ recompute.settle(block.tile.rows, tile_quads | length, "top + lane", lanes, "row_end", "quad", across, quads) | indent(2) }}
{% for q in tile_quads %}
  if (quad + {{ q * across }} < {{ quads }}) {
    finish(batch, top + lane, row_end, quad + {{ q * across }}{% for m in tile_rows %}, sum{{ m }}_{{ q }}{% endfor %});
  }
{% endfor %}
}
