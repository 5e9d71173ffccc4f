{#
  One workgroup computes a block of the product, and each subgroup a tile of that, as cooperative
  matrices: float16 operands, float32 sums. Operands and output are as in blocked_matmul.glsl, and
  pass through shared memory in the same way.

  The weights are normalized, and a sum whose left operand float16 has not held is computed again.
#}
{% include "include/prelude.glsl" %}
{% import "include/recompute.glsl" as recompute with context %}

{% set side = block.side %}
{% set downs = range(block.tile.rows // side) %}
{% set acrosses = range(block.tile.columns // side) %}
{% set steps = block.depth // 4 %}
{# In vectors. Lines are padded by 16 bytes, which spreads them over the banks. #}
{% set left_line = steps + 2 %}
{% set right_line = block.columns // 4 + 2 %}
{% set left_size = block.rows * left_line %}
{% set right_size = block.depth * right_line %}
{% set row_stride = block.invocations // steps %}
{% set fragment = side * side // 4 %}
{% macro matrix(type, use) %}coopmat<{{ type }}, gl_ScopeSubgroup, {{ side }}, {{ side }}, gl_MatrixUse{{ use }}>{% endmacro %}
layout(local_size_x = {{ block.invocations }}) in;

shared f16vec4 left_block[{{ 2 * left_size }}];    // [half, row, step]
shared f16vec4 right_block[{{ 2 * right_size }}];  // [half, term, quad]
shared vec4 finished[{{ block.invocations // block.subgroup * fragment }}];  // [subgroup, row, quad]

{{ recompute.functions() }}
void finish(int batch, int row0, int quad, vec4 sum0) {
  {{ epilogue | indent(2) }}
  {{ stores[0] | indent(2) }}
}

{% macro multiply(half) %}
{
  int at_left = {{ half }} * {{ left_size }} + first_row * {{ left_line }};
  int at_right = {{ half }} * {{ right_size }} + first_quad;
  [[unroll]] for (int term = 0; term < {{ block.depth }}; term += {{ side }}) {
    {{ matrix("float16_t", "A") }} {% for m in downs %}a{{ m }}{{ ";" if loop.last else ", " }}{% endfor +%}
    {{ matrix("float16_t", "B") }} w;
{% for m in downs %}
    coopMatLoad(a{{ m }}, left_block, at_left + {{ m * side * left_line }} + (term >> 2), {{ left_line }}, gl_CooperativeMatrixLayoutRowMajor);
{% endfor %}
{% for n in acrosses %}
    coopMatLoad(w, right_block, at_right + term * {{ right_line }} + {{ n * side // 4 }}, {{ right_line }}, gl_CooperativeMatrixLayoutRowMajor);
  {% for m in downs %}
    sum{{ m }}_{{ n }} = coopMatMulAdd(a{{ m }}, w, sum{{ m }}_{{ n }});
  {% endfor %}
{% endfor %}
  }
}
{% endmacro %}

{% macro stage(half) %}
{
{% for _ in lefts %}
  {% set i = loop.index0 %}
  left_block[{{ half }} * {{ left_size }} + (own_row + {{ i * row_stride }}) * {{ left_line }} + own_step] = f16vec4(left{{ i }}{{ left_factor }});
{% endfor %}
{% for term, quad in places %}
  right_block[{{ half }} * {{ right_size }} + {{ term }} * {{ right_line }} + {{ quad }}] = f16vec4(right{{ loop.index0 }});
{% endfor %}
}
{% endmacro %}

void main() {
{% filter indent(2, first=True) %}
{% include "include/block_start.glsl" %}
{% endfilter %}
  int first_row = int(gl_SubgroupID / {{ block.columns // block.tile.columns }}u) * {{ block.tile.rows }};
  int first_quad = int(gl_SubgroupID % {{ block.columns // block.tile.columns }}u) * {{ block.tile.columns // 4 }};
{% for m in downs %}
  {% for n in acrosses %}
  {{ matrix("float", "Accumulator") }} sum{{ m }}_{{ n }} = {{ matrix("float", "Accumulator") }}(0.0);
  {% endfor %}
{% endfor %}

{% filter indent(2, first=True) %}
{% include "include/block_passes.glsl" %}
{% endfilter %}

  int own = int(gl_SubgroupID) * {{ fragment }};
  [[dont_unroll]] for (int piece = 0; piece < {{ downs | length * acrosses | length }}; ++piece) {
{% for m in downs %}
  {% for n in acrosses %}
    if (piece == {{ m * acrosses | length + n }}) coopMatStore(sum{{ m }}_{{ n }}, finished, own, {{ side // 4 }}, gl_CooperativeMatrixLayoutRowMajor);
  {% endfor %}
{% endfor %}
    subgroupBarrier();
    for (uint at = gl_SubgroupInvocationID; at < {{ fragment }}u; at += {{ block.subgroup }}u) {
      int row = top + first_row + piece / {{ acrosses | length }} * {{ side }} + int(at / {{ side // 4 }}u);
      int quad = panel * {{ block.columns // 4 }} + first_quad + piece % {{ acrosses | length }} * {{ side // 4 }} + int(at % {{ side // 4 }}u);
      if (surplus || row >= row_end || quad >= {{ quads }}) continue;
      vec4 sum = finished[own + int(at)];
      if (is_doubtful(size_of(sum), 4.0) && !is_blank(batch, row)) {
        sum = recomputed(batch, row, quad);
      } else {
        sum *= 1.0 / ACTIVATION_SCALE;
      }
      finish(batch, row, quad, sum);
    }
    subgroupBarrier();
  }
}
