{#
  For a product of normalized weights that takes its left operand as float16, times
  ACTIVATION_SCALE. Where that has overflowed, a sum is not finite. Where it has underflowed by
  enough to matter, the sums of that row are small. Such a row is computed again, in float32.
#}
{% macro each_step(loop_fields) %}
  {{ loop_fields.setup | indent(2) }}
  for (int tap = 0; tap < {{ loop_fields.taps }}; ++tap) {
    {{ loop_fields.per_tap | indent(4) }}
    [[dont_unroll]] for (int step = 0; step < {{ loop_fields.steps }}; ++step) {
      {{ loop_fields.per_step | indent(6) }}
{{ caller() }}
    }
  }
{% endmacro %}

{% macro functions() %}
{% if again %}
bool is_blank(int batch, int row) {
  ivec4 bits = ivec4(0);
{% call each_step(again.scan) %}
  {% for four in again.scan.left | batch(4) %}
      bits |= floatBitsToInt(vec4({{ four | join(", ") }}));
  {% endfor %}
{% endcall %}
  return bits == ivec4(0);
}

vec4 recomputed(int batch, int row, int quad) {
  vec4 sum = vec4(0);
{% call each_step(again.sums) %}
  {% for a, w in zip(again.sums.left, again.sums.weights) %}
      sum = fma(vec4({{ a }}), {{ w }}, sum);
  {% endfor %}
{% endcall %}
  return sum;
}
{% endif %}
{% endmacro %}

{#
  Leaves the true sums in `sum<m>_<q>`, which stand for the row `row + m * row_step` and the quad
  `quad + q * quad_step`.
#}
{% macro settle(height, width, row, row_step, row_end, quad, quad_step, quads) %}
{% if again %}
int doubts = 0;
  {% for m in range(height) %}
doubts |= int(is_doubtful({{ names("size_of(sum%d_{})" % m, range(width)) | join(" + ") }}, {{ 4 * width }}.0)) << {{ m }};
    {% for q in range(width) %}
sum{{ m }}_{{ q }} *= 1.0 / ACTIVATION_SCALE;
    {% endfor %}
  {% endfor %}
for (; doubts != 0; doubts &= doubts - 1) {
  int m = findLSB(doubts), again_row = {{ row }} + m * {{ row_step }};
  if (again_row >= {{ row_end }} || {{ quad }} >= {{ quads }}) break;
  if (is_blank(batch, again_row)) continue;
  [[dont_unroll]] for (int q = 0; q < {{ width }}; ++q) {
    vec4 sum = recomputed(batch, again_row, min({{ quad }} + q * {{ quad_step }}, {{ quads }} - 1));
  {% for m in range(height) %}
    {% for q in range(width) %}
    sum{{ m }}_{{ q }} = mix(sum{{ m }}_{{ q }}, sum, bvec4(m * {{ width }} + q == {{ m * width + q }}));
    {% endfor %}
  {% endfor %}
  }
}
{% endif %}
{% endmacro %}
