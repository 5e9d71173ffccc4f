{#
  What the kernels share in which a workgroup takes a block of queries and one part of the keys, a
  span of keys in each pass. An invocation scores a `tile` of queries by keys, and then keeps a few
  columns of those queries' weighted sums, relative to the greatest score so far. Its rows are
  `downs` apart, its quads of columns `lanes` apart, and its keys `key_step` apart.

  With `halves`, a pass's weights and weighted sums are float16, relative to its own greatest score.
  Where that type has not held the sums, the pass is weighed again in float32.

  The output is as in attention.glsl.
#}
{% set invocations = downs * lanes %}
{% set height, span = downs * tile.rows, lanes * tile.columns %}
{% set ms, js = range(tile.rows), range(tile.columns) %}
{% set ns = range((quads + lanes - 1) // lanes) %}
{% set scores = "vec%d" % tile.columns %}
{% set weights = ("f16" if halves else "") + scores %}

{% macro key(lane, j) %}{{ lane }}{{ " * %d" % tile.columns if key_step == 1 }} + {{ j * key_step }}{% endmacro %}
{% macro row(m) %}min(top + own_row + {{ m * downs }}, row_end - 1){% endmacro %}
{% macro quad(n) %}min(lane + {{ n * lanes }}, {{ quads - 1 }}){% endmacro %}
{% macro weight(m, lane) %}weights[own_row * {{ lanes }} + {{ m * invocations }} + {{ lane }}]{% endmacro %}

{% macro declare() %}
layout(local_size_x = {{ invocations }}) in;

shared {{ weights }} weights[{{ height * lanes }}];  // [row, lane]
shared float partial[{{ height * lanes }}];  // [row, lane]: peaks, and in the end totals
{% if halves %}

// Keeps small weights from being flushed, and leaves room for values of 64 and more.
#define WEIGHT_SCALE 16.0
{% endif %}
{% endmacro %}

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

{% macro start() %}
{% include "include/attention_start.glsl" %}
int lane = thread % {{ lanes }}, own_row = thread / {{ lanes }};
{% for m in ms %}
float peak{{ m }} = -F32_INF, total{{ m }} = 0.0;
vec4 {% for n in ns %}sum{{ m }}_{{ n }} = vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
{% endmacro %}

{# Adds four terms to the products `score<m>`, from a vector of each query and of each key. #}
{% macro multiply(queries, keys) %}
{
{% for j in js %}
  vec4 key{{ j }} = {{ keys[j] }};
{% endfor %}
{% for m in ms %}
  vec4 query{{ m }} = {{ queries[m] }};
  {% for k in "xyzw" %}
  score{{ m }} = fma({{ scores }}(query{{ m }}.{{ k }}), {{ scores }}({{ names("key{}." + k, js) | join(", ") }}), score{{ m }});
  {% endfor %}
{% endfor %}
}
{% endmacro %}

{# Sets those products from the operands in their own memory. #}
{% macro multiply_in_place() %}
{
{% for m in ms %}
  score{{ m }} = {{ scores }}(0);
  int own_row{{ m }} = {{ row(m) }};
{% endfor %}
{% for j in js %}
  int own_key{{ j }} = min(first + {{ key("lane", j) }}, end - 1);
{% endfor %}
  {{ scoring.setup | indent(2) }}
  [[dont_unroll]] for (int turn = 0; turn < {{ steps // scoring.steps | length }}; ++turn) {
{% for statements, queries, keys in scoring.steps %}
    {{ statements | indent(4) }}
    {{ multiply(queries, keys) | indent(4) }}
{% endfor %}
  }
}
{% endmacro %}

{# Turns the products into scores, and shares their peaks. A barrier must follow. #}
{% macro score() %}
{% for m in ms %}
  {% for j in js %}
score{{ m }}[{{ j }}] = score_at(batch, {{ row(m) }}, first + {{ key("lane", j) }}, end, score{{ m }}[{{ j }}]);
  {% endfor %}
partial[thread + {{ m * invocations }}] = {% for j in js[1:] %}max({% endfor %}score{{ m }}[0]{% for j in js[1:] %}, score{{ m }}[{{ j }}]){% endfor %};
{% endfor %}
{% endmacro %}

{# Turns the scores into weights, and shares those. A barrier must follow. #}
{% macro soften() %}
{% for m in ms %}
float gain{{ m }} = 1.0;
{
  // A peak need not heed a NaN, which reaches the result through the weights.
  float newest = -F32_INF, before = peak{{ m }};
  [[unroll]] for (int other = 0; other < {{ lanes }}; ++other) {
    newest = max(newest, partial[own_row * {{ lanes }} + {{ m * invocations }} + other]);
  }
  peak{{ m }} = max(before, newest);
  float base = base_of(peak{{ m }}), fading = fade(before - base);
  {% if halves %}
  gain{{ m }} = fade(newest - base) / WEIGHT_SCALE;
  base = base_of(newest);
  {% endif %}
  {{ weights }} own = {{ weights }}({{ scores }}({% for j in js %}fade(score{{ m }}[{{ j }}] - base){{ ", " if not loop.last }}{% endfor %}){{ " * WEIGHT_SCALE" if halves }});
  {{ weight(m, "lane") }} = own;
  total{{ m }} = total{{ m }} * fading + gain{{ m }} * ({{ names("float(own[{}])", js) | join(" + ") }});
  {% for n in ns %}
  sum{{ m }}_{{ n }} *= fading;
  {% endfor %}
}
{% endfor %}
{% endmacro %}

{# Adds the weighted values of a lane's keys to `sum<m>_<n>`, or in float16 to `part<m>_<n>`. #}
{% macro weigh(other, values) %}
{% set vector, name = ("f16vec4", "part") if halves else ("vec4", "sum") %}
{
{% for m in ms %}
  {{ weights }} weight{{ m }} = {{ weight(m, other) }};
{% endfor %}
{% for j in js %}
  {% for n in ns %}
  {{ vector }} value{{ j }}_{{ n }} = {{ vector }}({{ values[j * ns | length + n] }});
    {% for m in ms %}
  {{ name }}{{ m }}_{{ n }} = fma({{ vector }}(weight{{ m }}[{{ j }}]), value{{ j }}_{{ n }}, {{ name }}{{ m }}_{{ n }});
    {% endfor %}
  {% endfor %}
{% endfor %}
}
{% endmacro %}

{% macro clear(name) %}
{% for m in ms if halves %}
f16vec4 {% for n in ns %}{{ name }}{{ m }}_{{ n }} = f16vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
{% endmacro %}

{#
  After the pass's first keys, of which there are so many, have been weighed: adds their sums
  `run<m>_<n>` if float16 has held those. Then weighs the keys that are left, one by one.
#}
{% macro weigh_the_rest(count) %}
int weighed = {{ count }};
{% if halves %}
bool is_held = true;
  {% for m in ms %}
is_held = both(is_held, !is_doubtful({{ names("size_of(vec4(run%d_{}))" % m, ns) | join(" + ") }} + float(gain{{ m }} == 0.0) * {{ ns | length }}.0, {{ ns | length / 2 }}));
  {% endfor %}
weighed = mix(0, weighed, is_held);
  {% for m in ms %}
    {% for n in ns %}
sum{{ m }}_{{ n }} += gain{{ m }} * mix(vec4(0), vec4(run{{ m }}_{{ n }}), bvec4(is_held));
    {% endfor %}
  {% endfor %}
{% endif %}
[[dont_unroll]] for (int at = weighed; at < min({{ span }}, end - first); ++at) {
  int other = {{ "at / %d" % tile.columns if key_step == 1 else "at %% %d" % lanes }}, j = {{ "at %% %d" % tile.columns if key_step == 1 else "at / %d" % lanes }};
{% for n in ns %}
  vec4 value{{ n }} = value_at(batch, first + at, {{ quad(n) }});
  {% for m in ms %}
  sum{{ m }}_{{ n }} += gain{{ m }} * float({{ weight(m, "other") }}[j]) * value{{ n }};
  {% endfor %}
{% endfor %}
}
{% endmacro %}

{% macro end() %}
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
{% endmacro %}
