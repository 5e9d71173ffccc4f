{#
  One workgroup takes a block of queries and one part of the keys. In each pass, a block of keys
  and then its values go through shared memory, while the next loads are under way. An invocation
  scores a `tile` of queries by keys, and then keeps a few columns of those queries' weighted sums,
  relative to the greatest score so far. Rows, keys and columns are spread evenly over the block.

  The output is as in attention.glsl.
#}
{% include "include/prelude.glsl" %}

{% include "include/attention_operands.glsl" %}

{% set invocations = downs * lanes %}
{% set height, span = downs * tile.rows, lanes * tile.columns %}
{% set ms, js = range(tile.rows), range(tile.columns) %}
{% set ns = range((quads + lanes - 1) // lanes) %}
{% set scores = "vec%d" % tile.columns %}
layout(local_size_x = {{ invocations }}) in;

// `line` is odd, so that the lanes' keys lie in different banks.
shared vec4 queries[{{ height * line }}];  // [row, step]
shared vec4 staged[{{ span * line }}];  // [key, step], and then [key, quad]
shared {{ scores }} weights[{{ height * lanes }}];  // [row, lane]
shared float partial[{{ height * lanes }}];  // [row, lane]: peaks, and in the end totals

{# Over an invocation's share of `count` lines of `width` vectors. #}
{% macro each_vector(count, width) %}
  {% for first in range(0, count * width, invocations) %}
    {% set at = ("min(thread + %d, %d)" % (first, count * width - 1)) if first + invocations > count * width else "thread + %d" % first %}
{
  int down = int(uint({{ at }}) / {{ width }}u), across = int(uint({{ at }}) % {{ width }}u);
  {{ "if (thread < %d) " % (count * width - first) if first + invocations > count * width }}{{ caller(loop.index0) }}
}
  {% endfor %}
{% endmacro %}
void main() {
{% filter indent(2, first=True) %}
{% include "include/attention_start.glsl" %}
{% endfilter %}
  int lane = thread % {{ lanes }}, own_row = thread / {{ lanes }};
  vec4 fetched[{{ (span * [steps, quads] | max + invocations - 1) // invocations }}];
  if (begin < end) {
{% call(i) each_vector(span, steps) %}fetched[{{ i }}] = key_at(batch, min(begin + down, end - 1), across);{% endcall %}
  }
{% call(i) each_vector(height, steps) %}queries[down * {{ line }} + across] = query_at(batch, min(top + down, row_end - 1), across);{% endcall %}
{% for m in ms %}
  float peak{{ m }} = -F32_INF, total{{ m }} = 0.0;
  vec4 {% for n in ns %}sum{{ m }}_{{ n }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}

  for (int first = begin; first < end; first += {{ span }}) {
{% call(i) each_vector(span, steps) %}staged[down * {{ line }} + across] = fetched[{{ i }}];{% endcall %}
{% call(i) each_vector(span, quads) %}fetched[{{ i }}] = value_at(batch, min(first + down, end - 1), across);{% endcall %}
    barrier();

    {{ scores }} {% for m in ms %}score{{ m }} = {{ scores }}(0){{ ";" if loop.last else ", " }}{% endfor +%}
    [[unroll]] for (int step = 0; step < {{ steps }}; ++step) {
{% for j in js %}
      vec4 key{{ j }} = staged[(lane + {{ j * lanes }}) * {{ line }} + step];
{% endfor %}
{% for m in ms %}
      vec4 query{{ m }} = queries[(own_row + {{ m * downs }}) * {{ line }} + step];
  {% for k in "xyzw" %}
      score{{ m }} = fma({{ scores }}(query{{ m }}.{{ k }}), {{ scores }}({{ names("key{}." + k, js) | join(", ") }}), score{{ m }});
  {% endfor %}
{% endfor %}
    }
{% for m in ms %}
    float own{{ m }} = -F32_INF;
  {% for j in js %}
    score{{ m }}[{{ j }}] = score_at(batch, min(top + own_row + {{ m * downs }}, row_end - 1), first + lane + {{ j * lanes }}, end, score{{ m }}[{{ j }}]);
    own{{ m }} = max(own{{ m }}, score{{ m }}[{{ j }}]);
  {% endfor %}
    partial[thread + {{ m * invocations }}] = own{{ m }};
{% endfor %}
    barrier();

{% call(i) each_vector(span, quads) %}staged[down * {{ line }} + across] = mix(vec4(0), fetched[{{ i }}], bvec4(first + down < end));{% endcall %}
{% call(i) each_vector(span, steps) %}fetched[{{ i }}] = key_at(batch, min(first + {{ span }} + down, end - 1), across);{% endcall %}
{% for m in ms %}
    {
      // The peak need not heed a NaN, which reaches the result through the weights.
      float before = peak{{ m }};
      [[unroll]] for (int other = 0; other < {{ lanes }}; ++other) {
        peak{{ m }} = max(peak{{ m }}, partial[own_row * {{ lanes }} + {{ m * invocations }} + other]);
      }
      float base = base_of(peak{{ m }}), fading = f32_exp(before - base);
      total{{ m }} *= fading;
  {% for n in ns %}
      sum{{ m }}_{{ n }} *= fading;
  {% endfor %}
  {% for j in js %}
      total{{ m }} += score{{ m }}[{{ j }}] = f32_exp(score{{ m }}[{{ j }}] - base);
  {% endfor %}
      weights[thread + {{ m * invocations }}] = score{{ m }};
    }
{% endfor %}
    barrier();

    [[unroll]] for (int other = 0; other < {{ lanes }}; ++other) {
{% for m in ms %}
      {{ scores }} weight{{ m }} = weights[own_row * {{ lanes }} + {{ m * invocations }} + other];
{% endfor %}
{% for j in js %}
  {% for n in ns %}
      vec4 value{{ j }}_{{ n }} = staged[(other + {{ j * lanes }}) * {{ line }} + min(lane + {{ n * lanes }}, {{ quads - 1 }})];
    {% for m in ms %}
      sum{{ m }}_{{ n }} = fma(vec4(weight{{ m }}[{{ j }}]), value{{ j }}_{{ n }}, sum{{ m }}_{{ n }});
    {% endfor %}
  {% endfor %}
{% endfor %}
    }
    barrier();
  }

{% for m in ms %}
  partial[thread + {{ m * invocations }}] = total{{ m }};
{% endfor %}
  barrier();
{% for m in ms %}
  if (!surplus && top + own_row + {{ m * downs }} < row_end) {
    float total = 0.0;
    [[unroll]] for (int other = 0; other < {{ lanes }}; ++other) total += partial[own_row * {{ lanes }} + {{ m * invocations }} + other];
  {% for n in ns %}
    if (lane + {{ n * lanes }} < {{ quads }}) finish(batch, part, top + own_row + {{ m * downs }}, lane + {{ n * lanes }}, sum{{ m }}_{{ n }}, peak{{ m }}, total);
  {% endfor %}
  }
{% endfor %}
}
