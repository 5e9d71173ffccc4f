{#
  One invocation quantizes 32 terms of one row to int8, with a scale of their own. The output is as
  `ir/integer_kernels.py` describes. Beside int4 weights, the first word of a step has its even terms
  and the second its odd ones, as the halves of the weights' bytes do; and the scale is 16 times
  smaller, since the product takes those weights as 16 times larger.

  If a term is not finite, the scale is NaN. Rows beyond the last repeat that one.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ tuning.workgroup }}) in;

int packed(vec4 values) {
  ivec4 bytes = (ivec4(roundEven(values)) & 255) << ivec4(0, 8, 16, 24);
  return bytes.x | bytes.y | bytes.z | bytes.w;
}

void main() {
  {{ head | indent(2) }}
  uint number = uint(workgroup() * {{ tuning.workgroup }}) + gl_LocalInvocationID.x, rest = number / 4u;
  int member = int(number % 4u), group = int(rest % uint({{ groups }}));
  rest /= uint({{ groups }});
  int block = {{ blocks.first }} + int(rest % uint({{ blocks.count }})), batch = int(rest / uint({{ blocks.count }}));
  if (batch >= {{ batches.count }}) return;
  batch += {{ batches.first }};
  int row = min(4 * block + member, {{ rows.first }} + {{ rows.count }} - 1);
  {{ loads | indent(2) }}
  ivec4 sizes = ivec4(0);
  vec4 sums = vec4(0);
{% for four in vectors %}
  vec4 x{{ loop.index0 }} = {{ four }};
  sizes = max(sizes, floatBitsToInt(x{{ loop.index0 }}) & 0x7FFFFFFF);
  sums += x{{ loop.index0 }};
{% endfor %}
  int peak = greatest_of(sizes);
  float step = {{ "1.0" if has_codes else "max(intBitsToFloat(peak) * (1.0 / 127.0), 2e-37)" }}, inverse = 1.0 / step;
  int scale = floatBitsToInt(mix(step{{ " / 16.0" if bits == 4 }}, F32_NAN, peak >= 0x7F800000));
  int sum = floatBitsToInt(sums.x + sums.y + sums.z + sums.w);
{% for n in range(vectors | length) %}
  int word{{ n }} = packed(x{{ n }} * inverse);
{% endfor %}
  {{ stores | indent(2) }}
}
