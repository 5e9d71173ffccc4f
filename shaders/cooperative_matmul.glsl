{#
  One workgroup computes a block of the product, and each subgroup a tile of that, as cooperative
  matrices: float16 operands, float32 sums. Operands and output are as in blocked_matmul.glsl, and
  pass through shared memory in the same way.

  The left operand may have any size, and float16 may not. So the workgroup notes the peak of each
  row as it goes. If one was out of range, it does the block again with every row scaled by a power
  of two, which the sums then lose.
#}
{% include "include/prelude.glsl" %}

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
shared int peaks[{{ block.rows }}];  // as bits
shared int strays;

// The exponent's bits of what brings a row's peak to about 256.
int scale_of(int row) { return clamp(262 - (peaks[row] >> 23), 1, 253) << 23; }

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
  peak{{ i }} = max(max(peak{{ i }}, max(abs(left{{ i }}.x), abs(left{{ i }}.y))), max(abs(left{{ i }}.z), abs(left{{ i }}.w)));
  left_block[{{ half }} * {{ left_size }} + (own_row + {{ i * row_stride }}) * {{ left_line }} + own_step] = f16vec4(left{{ i }} * scale{{ i }});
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
  for (int row = thread; row < {{ block.rows }}; row += {{ block.invocations }}) peaks[row] = 0;
  if (thread == 0) strays = 0;
{% for m in downs %}
  {{ matrix("float", "Accumulator") }} {% for n in acrosses %}sum{{ m }}_{{ n }}{{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
  float {% for _ in lefts %}scale{{ loop.index0 }} = 1.0{{ ";" if loop.last else ", " }}{% endfor +%}
  bool scaled = false;

  for (;;) {
{% for m in downs %}
  {% for n in acrosses %}
    sum{{ m }}_{{ n }} = {{ matrix("float", "Accumulator") }}(0.0);
  {% endfor %}
{% endfor %}
    // A peak need not heed a NaN, which makes its whole row NaN at any scale.
    float {% for _ in lefts %}peak{{ loop.index0 }} = 0.0{{ ";" if loop.last else ", " }}{% endfor +%}
{% filter indent(4, first=True) %}
{% include "include/block_passes.glsl" %}
{% endfilter %}
    if (scaled) break;
    barrier();

{% for _ in lefts %}
  {% set i = loop.index0 %}
    atomicMax(peaks[own_row + {{ i * row_stride }}], f32_magnitude(peak{{ i }}));
{% endfor %}
    barrier();
    for (int row = thread; row < {{ block.rows }}; row += {{ block.invocations }}) {
      int peak = peaks[row];
      if (peak != 0 && (peak < floatBitsToInt(0.03125) || peak > floatBitsToInt(65504.0))) atomicOr(strays, 1);
    }
    barrier();
    if (strays == 0) break;
    scaled = true;
{% for _ in lefts %}
    scale{{ loop.index0 }} = intBitsToFloat(scale_of(own_row + {{ loop.index0 * row_stride }}));
{% endfor %}
  }

  int own = int(gl_SubgroupID) * {{ fragment }};
{% for m in downs %}
  {% for n in acrosses %}
  coopMatStore(sum{{ m }}_{{ n }}, finished, own, {{ side // 4 }}, gl_CooperativeMatrixLayoutRowMajor);
  subgroupBarrier();
  for (uint at = gl_SubgroupInvocationID; at < {{ fragment }}u; at += {{ block.subgroup }}u) {
    int row = first_row + {{ m * side }} + int(at / {{ side // 4 }}u);
    int quad = panel * {{ block.columns // 4 }} + first_quad + {{ n * side // 4 }} + int(at % {{ side // 4 }}u);
    float back = mix(1.0, intBitsToFloat((254 << 23) - scale_of(row)), scaled);
    if (!surplus && top + row < row_end && quad < {{ quads }}) finish(batch, top + row, quad, finished[own + int(at)] * back);
  }
  subgroupBarrier();
  {% endfor %}
{% endfor %}
}
