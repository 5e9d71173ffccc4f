{#
  One workgroup takes one query and one part of the keys, as in decoding a token. In each pass,
  every invocation scores one key. Then `lanes` invocations lie along a value, and such slices take
  turns with the keys. Their weighted sums, relative to the greatest score so far, join in the end.

  The output is as in attention.glsl.
#}
{% include "include/prelude.glsl" %}

{% include "include/attention_operands.glsl" %}

{% set height, span = 1, side * side %}
{% set slices = span // lanes %}
{% set control = "unroll" if unrolled else "dont_unroll" %}
{% set value = "value_at(batch, min(first + slice + turn * %d, end - 1), min(lane, %d))" % (slices, quads - 1) %}
layout(local_size_x = {{ span }}) in;

shared float scores[{{ span }}], peaks[{{ side }}], weights[{{ span }}], totals[{{ slices }}];
shared vec4 sums[{{ span }}];  // [slice, lane]

void main() {
{% filter indent(2, first=True) %}
{% include "include/attention_start.glsl" %}
{% endfilter %}
  int lane = thread % {{ lanes }}, slice = thread / {{ lanes }};
  float peak = -F32_INF, total = 0.0;
  vec4 sum = vec4(0);

  for (int first = begin; first < end; first += {{ span }}) {
    vec4 products = vec4(0);
    [[{{ control }}]] for (int step = 0; step < {{ steps }}; ++step) {
      products = fma(query_at(batch, top, step), key_at(batch, min(first + thread, end - 1), step), products);
    }
{% if unrolled %}
    // Loaded here, so that the wait for them passes during the scoring.
    vec4 values[{{ lanes }}];
    [[unroll]] for (int turn = 0; turn < {{ lanes }}; ++turn) values[turn] = {{ value }};
{% endif %}
    float score = score_at(batch, top, first + thread, end, products.x + products.y + products.z + products.w);
    scores[thread] = score;
    barrier();

    // The peak need not heed a NaN, which reaches the result through the weights.
    if (thread < {{ side }}) {
      float own = score;
      [[unroll]] for (int other = {{ side }}; other < {{ span }}; other += {{ side }}) own = max(own, scores[thread + other]);
      peaks[thread] = own;
    }
    barrier();
    float before = peak;
    [[unroll]] for (int other = 0; other < {{ side }}; ++other) peak = max(peak, peaks[other]);
    float base = base_of(peak), fading = fade(before - base);
    weights[thread] = fade(score - base);
    barrier();

    total *= fading;
    sum *= fading;
    [[{{ control }}]] for (int turn = 0; turn < {{ lanes }}; ++turn) {
      int key = slice + turn * {{ slices }};
      total += weights[key];
      sum = fma(vec4(weights[key]), mix(vec4(0), {{ "values[turn]" if unrolled else value }}, bvec4(first + key < end)), sum);
    }
  }

  sums[thread] = sum;
  if (lane == 0) totals[slice] = total;
  barrier();
  if (surplus || thread >= {{ quads }}) return;
  for (int other = 1; other < {{ slices }}; ++other) {
    sum += sums[other * {{ lanes }} + thread];
    total += totals[other];
  }
  finish(batch, part, top, thread, sum, peak, total);
}
