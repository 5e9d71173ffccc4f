{#
  One invocation keeps a tile of sums in registers, as include/tiles.glsl describes, with its rows
  side by side. At each turn it takes 32 terms by dot products of four int8, and adds the result to
  its float32 sums with the scales of both operands.

  The left operand is what quantize_rows.glsl wrote. In a panel of the weights, each word of terms has
  all its columns. An int4 becomes an int8 of 16 times its value, by a mask and at most one shift.

  Where tiles are too few to fill the device, a workgroup has several slices of them, which take turns
  with the terms and join their sums in shared memory.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}
{% import "include/tiles.glsl" as tiles with context %}

// OpSDot, of four int8 in each word.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4450)
int packed_dot(int a, int b, spirv_literal int format);

ivec4 dots(int a, ivec4 b) {
  return ivec4(packed_dot(a, b.x, 0), packed_dot(a, b.y, 0), packed_dot(a, b.z, 0), packed_dot(a, b.w, 0));
}

// An integer that is added to the bits of this float is added to its value, with no conversion.
#define BIAS 12582912.0

{% set rows, quad_range = range(tile.rows), range(tile.columns // 4) %}
{{ tiles.functions(slices) }}
{% if slices > 1 %}
shared vec4 partial[{{ (slices - 1) * lanes * across * quad_range | length }}];  // [slice, quad, invocation]

{% endif %}
void main() {
{{ tiles.start() }}
{% call sums.repeat("group", "int(gl_LocalInvocationID.y)" if slices > 1 else 0, groups, slices) %}
  {% for m in rows %}
    ivec4 {% for q in quad_range %}run{{ m }}_{{ q }} = floatBitsToInt(vec4(BIAS)){{ ";" if loop.last else ", " }}{% endfor +%}
  {% endfor %}
  {% for statements, left, words in steps %}
    {% set s = loop.index0 %}
    {{ statements | indent(4) }}
    {% for q in quad_range %}
      {% if bits == 4 %}
    ivec4 first{{ s }}_{{ q }} = {{ words[0][q] }} << 4 & int(0xF0F0F0F0u), second{{ s }}_{{ q }} = {{ words[0][q] }} & int(0xF0F0F0F0u);
      {% else %}
    ivec4 first{{ s }}_{{ q }} = {{ words[0][q] }}, second{{ s }}_{{ q }} = {{ words[1][q] }};
      {% endif %}
      {% for m in rows %}
    run{{ m }}_{{ q }} += dots({{ left[m][0] }}, first{{ s }}_{{ q }});
    run{{ m }}_{{ q }} += dots({{ left[m][1] }}, second{{ s }}_{{ q }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
    {{ scaling | indent(4) }}
  {% for scale, offset in factors %}
    {% set q = loop.index0 %}
    vec4 scale{{ q }} = {{ scale }};
    precise vec4 unbias{{ q }} = scale{{ q }} * -BIAS;  // or it is factored out, at a step more
    {% for m in rows %}
    sum{{ m }}_{{ q }} = fma(fma(intBitsToFloat(run{{ m }}_{{ q }}), scale{{ q }}, unbias{{ q }}), vec4(intBitsToFloat({{ row_scales[m] }})), sum{{ m }}_{{ q }});
      {% if has_offsets %}
    sum{{ m }}_{{ q }} = fma({{ offset }}, vec4(intBitsToFloat({{ row_sums[m] }})), sum{{ m }}_{{ q }});
      {% endif %}
    {% endfor %}
  {% endfor %}
{% endcall +%}

{% if slices > 1 %}
  int slice = int(gl_LocalInvocationID.y), own = int(gl_LocalInvocationID.x);
  {% for m in rows %}
  if (slice > 0) {
    {% for q in quad_range %}
    partial[((slice - 1) * {{ quad_range | length }} + {{ q }}) * {{ lanes * across }} + own] = sum{{ m }}_{{ q }};
    {% endfor %}
  }
  barrier();
  if (slice == 0) {
    {% for other in range(slices - 1) %}
      {% for q in quad_range %}
    sum{{ m }}_{{ q }} += partial[{{ (other * quad_range | length + q) * lanes * across }} + own];
      {% endfor %}
    {% endfor %}
  }
  barrier();
  {% endfor %}
  if (slice > 0) return;
{% endif %}
{{ tiles.end() }}
}
