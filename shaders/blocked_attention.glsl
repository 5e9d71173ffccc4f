{#
  Attention as include/attention_tiles.glsl describes it. In each pass, a block of keys and then its
  values go through shared memory, while the next loads are under way.
#}
{% include "include/prelude.glsl" %}
{% import "include/attention_tiles.glsl" as tiles with context %}

{% include "include/attention_operands.glsl" %}

{% set span = tiles.span %}
{{ tiles.declare() }}
// `line` is odd, so that the lanes' keys lie in different banks.
shared vec4 queries[{{ tiles.height * line }}];  // [row, step]
shared vec4 staged[{{ span * line }}];  // [key, step], and then [key, quad]

{% if halves %}
// A value's halves take the first two words of its place.
void stage_value(int at, vec4 value) {
  staged[at].xy = uintBitsToFloat(uvec2(packFloat2x16(f16vec2(value.xy)), packFloat2x16(f16vec2(value.zw))));
}
f16vec4 staged_value(int at) { return as_halves(floatBitsToUint(staged[at].xy)); }
{% else %}
void stage_value(int at, vec4 value) { staged[at] = value; }
vec4 staged_value(int at) { return staged[at]; }
{% endif %}

void main() {
  {{ tiles.start() | indent(2) }}
  vec4 fetched[{{ (span * [steps, quads] | max + tiles.invocations - 1) // tiles.invocations }}];
  if (begin < end) {
{% call(i) tiles.each_vector(span, steps) %}fetched[{{ i }}] = key_at(batch, min(begin + down, end - 1), across);{% endcall %}
  }
{% call(i) tiles.each_vector(tiles.height, steps) %}queries[down * {{ line }} + across] = query_at(batch, min(top + down, row_end - 1), across);{% endcall %}

  for (int first = begin; first < end; first += {{ span }}) {
{% call(i) tiles.each_vector(span, steps) %}staged[down * {{ line }} + across] = fetched[{{ i }}];{% endcall %}
{% call(i) tiles.each_vector(span, quads) %}fetched[{{ i }}] = value_at(batch, min(first + down, end - 1), across);{% endcall %}
    barrier();

    {{ tiles.scores }} {{ names("score{} = %s(0)" % tiles.scores, tiles.ms) | join(", ") }};
    [[unroll]] for (int step = 0; step < {{ steps }}; ++step) {
      {{ tiles.multiply(
           names("queries[(own_row + {} * %d) * %d + step]" % (downs, line), tiles.ms),
           names("staged[(lane + {} * %d) * %d + step]" % (lanes, line), tiles.js)) | indent(6) }}
    }
    {{ tiles.score() | indent(4) }}
    barrier();

{% call(i) tiles.each_vector(span, quads) %}stage_value(down * {{ line }} + across, mix(vec4(0), fetched[{{ i }}], bvec4(first + down < end)));{% endcall %}
{% call(i) tiles.each_vector(span, steps) %}fetched[{{ i }}] = key_at(batch, min(first + {{ span }} + down, end - 1), across);{% endcall %}
    {{ tiles.soften() | indent(4) }}
    barrier();

{% set values = [] %}
{% for j in tiles.js %}
  {% for n in tiles.ns %}
    {% set _ = values.append("staged_value((%s) * %d + %s)" % (tiles.key("other", j), line, tiles.quad(n))) %}
  {% endfor %}
{% endfor %}
    {{ tiles.clear_runs() | indent(4) }}
    [[unroll]] for (int other = 0; other < {{ lanes }}; ++other) {
      {{ tiles.weigh("other", values) | indent(6) }}
    }
    {{ tiles.weigh_the_rest(span) | indent(4) if halves }}
    barrier();
  }
  {{ tiles.end() | indent(2) }}
}
