{#
  Attention as include/attention_tiles.glsl describes it. In each pass, a block of keys and then its
  values go through shared memory, while the next loads are under way. It multiplies in float32.
#}
{% include "include/prelude.glsl" %}
{% import "include/attention_tiles.glsl" as tiles with context %}

{% include "include/attention_operands.glsl" %}

{% set span = tiles.span %}
{{ tiles.declare() }}
// `line` is odd, so that the lanes' keys lie in different banks.
shared vec4 queries[{{ tiles.height * line }}];  // [row, step]
shared vec4 staged[{{ span * line }}];  // [key, step], and then [key, quad]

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

{% call(i) tiles.each_vector(span, quads) %}staged[down * {{ line }} + across] = mix(vec4(0), fetched[{{ i }}], bvec4(first + down < end));{% endcall %}
{% call(i) tiles.each_vector(span, steps) %}fetched[{{ i }}] = key_at(batch, min(first + {{ span }} + down, end - 1), across);{% endcall %}
    {{ tiles.soften() | indent(4) }}
    barrier();

{% set values = [] %}
{% for j in tiles.js %}
  {% for n in tiles.ns %}
    {% set _ = values.append("staged[(%s) * %d + %s]" % (tiles.key("other", j), line, tiles.quad(n))) %}
  {% endfor %}
{% endfor %}
    [[unroll]] for (int other = 0; other < {{ lanes }}; ++other) {
      {{ tiles.weigh("other", values) | indent(6) }}
    }
    barrier();
  }
  {{ tiles.end() | indent(2) }}
}
