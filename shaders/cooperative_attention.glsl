{#
  Attention as include/attention_tiles.glsl describes it, with both products in cooperative matrices:
  float16 operands, float32 sums. The subgroups take turns with the pieces of each product, and leave
  them in shared memory. An invocation whose products float16 has not served computes them again.
#}
{% include "include/prelude.glsl" %}
{% import "include/attention_tiles.glsl" as tiles with context %}

{% include "include/attention_operands.glsl" %}

{% set height, span = tiles.height, tiles.span %}
{% macro matrix(type, use) %}coopmat<{{ type }}, gl_ScopeSubgroup, {{ side }}, {{ side }}, gl_MatrixUse{{ use }}>{% endmacro %}
{{ tiles.declare() }}
shared f16vec4 queries[{{ height * line }}];  // [row, step]
shared f16vec4 staged[{{ span * line }}];  // [key, step], and then [key, quad]
shared vec4 finished[{{ height * [lanes, quads] | max }}];  // [row, lane], and then [row, quad]

// Of queries and keys. What underflows with it is nothing beside what does not overflow.
#define OPERAND_SCALE 256.0
// The rounding of queries and keys would distort the weights of greater products.
#define GREATEST_PRODUCT 1024.0

{# `finished` becomes [rows, columns], from `left` and `staged`, whose lines are keys. #}
{% macro product(left, left_line, terms, columns, by_rows) %}
for (int piece = int(gl_SubgroupID); piece < {{ height * columns // side // side }}; piece += int(gl_NumSubgroups)) {
  int row = piece % {{ height // side }} * {{ side }}, column = piece / {{ height // side }} * {{ side }};
  {{ matrix("float", "Accumulator") }} sum = {{ matrix("float", "Accumulator") }}(0.0);
  [[unroll]] for (int term = 0; term < {{ terms }}; term += {{ side }}) {
    {{ matrix("float16_t", "A") }} a;
    {{ matrix("float16_t", "B") }} b;
    coopMatLoad(a, {{ left }}, row * {{ left_line }} + term / 4, {{ left_line }}, gl_CooperativeMatrixLayoutRowMajor);
  {% if by_rows %}
    coopMatLoad(b, staged, term * {{ line }} + column / 4, {{ line }}, gl_CooperativeMatrixLayoutRowMajor);
  {% else %}
    coopMatLoad(b, staged, column * {{ line }} + term / 4, {{ line }}, gl_CooperativeMatrixLayoutColumnMajor);
  {% endif %}
    sum = coopMatMulAdd(a, b, sum);
  }
  coopMatStore(sum, finished, row * {{ columns // 4 }} + column / 4, {{ columns // 4 }}, gl_CooperativeMatrixLayoutRowMajor);
}
{% endmacro %}
void main() {
  {{ tiles.start() | indent(2) }}
{% call(i) tiles.each_vector(height, steps) %}queries[down * {{ line }} + across] = f16vec4(OPERAND_SCALE * query_at(batch, min(top + down, row_end - 1), across));{% endcall %}

  for (int first = begin; first < end; first += {{ span }}) {
{% call(i) tiles.each_vector(span, steps) %}staged[down * {{ line }} + across] = f16vec4(OPERAND_SCALE * key_at(batch, min(first + down, end - 1), across));{% endcall %}
    barrier();
    {{ product("queries", line, 4 * steps, span, false) | indent(4) }}
    barrier();

{% call(i) tiles.each_vector(span, quads) %}staged[down * {{ line }} + across] = f16vec4(mix(vec4(0), value_at(batch, min(first + down, end - 1), across), bvec4(first + down < end)));{% endcall %}
    bool is_served = true;
{% for m in tiles.ms %}
    vec4 score{{ m }} = finished[thread + {{ m * tiles.invocations }}] / (OPERAND_SCALE * OPERAND_SCALE);
    is_served = both(is_served, both(!is_doubtful(size_of(score{{ m }}), 1.0 / 1024.0), size_of(score{{ m }}) < 4.0 * GREATEST_PRODUCT));
{% endfor %}
    if (!is_served) {
      {{ tiles.multiply_in_place() | indent(6) }}
    }
    {{ tiles.score() | indent(4) }}
    barrier();
    {{ tiles.soften() | indent(4) }}
    barrier();
    {{ product("weights", lanes, span, 4 * quads, true) | indent(4) }}
    barrier();

{% for m in tiles.ms %}
  {% for n in tiles.ns %}
    vec4 run{{ m }}_{{ n }} = finished[(own_row + {{ m * downs }}) * {{ quads }} + {{ tiles.quad(n) }}];
  {% endfor %}
{% endfor %}
    {{ tiles.weigh_the_rest(span) | indent(4) }}
  }
  {{ tiles.end() | indent(2) }}
}
