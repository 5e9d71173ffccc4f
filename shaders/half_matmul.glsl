{#
  One invocation keeps a tile of sums in registers, as include/tiles.glsl describes. It multiplies in
  float16, and adds up a run of a few terms so, before it adds that run to its float32 sums.

  The left operand has activations in 16 bits, which are read as they are, 4 or 8 terms at a turn.
  Where a tap lies in the padding, its runs are dropped. The weights are normalized. In a panel, each
  term has all its columns; or, if they are quantized, each word of terms has.
#}
{% include "include/prelude.glsl" %}
{% import "include/sums.glsl" as sums with context %}
{% import "include/tiles.glsl" as tiles with context %}

{% set rows, quad_range = range(tile.rows), range(tile.columns // 4) %}
{{ tiles.functions() }}
{% set is_biased = bits == 4 and not tuning.paired_halves %}
{% if bits and not tuning.paired_halves %}
// One term of four columns. An int4 is 8 too large, which spares extending its sign.
f16vec4 integers_of(ivec4 words, int term) {
  {% if is_biased %}
  return f16vec4((uvec4(words) ^ 0x88888888u) >> 4 * term & 15u);
  {% else %}
  return f16vec4(bitfieldExtract(words, 8 * term, 8));
  {% endif %}
}

{% elif bits %}
// The integers at bit `first` of both halves of two words. Each becomes the end of a mantissa.
f16vec4 integers_in(uvec2 pairs, int first) {
  {% if bits == 8 %}
  return as_halves((pairs >> first & 0x00FF00FFu) ^ 0x64806480u) - 1152.0hf;
  {% else %}
  bool is_upper = (first & 4) != 0;
  uvec2 fields = pairs >> (first & 8) & mix(0x000F000Fu, 0x00F000F0u, is_upper);
  return as_halves(fields ^ mix(0x64086408u, 0x54805480u, is_upper)) - mix(1032.0hf, 72.0hf, is_upper);
  {% endif %}
}

// One term of four columns.
f16vec4 integers_of(ivec4 words, int term) {
  uvec4 bits = uvec4(words);
  uvec2 low = bits.xz & 0xFFFFu | bits.yw << 16, high = bits.xz >> 16 | bits.yw & 0xFFFF0000u;
  return integers_in(mix(low, high, bvec2(term * {{ bits }} >= 16)), term * {{ bits }} & 15);
}

{% endif %}
void main() {
{{ tiles.start() }}
{% call sums.repeat("tap", 0, taps if has_taps else 1) %}
    {{ per_tap | indent(4) }}
  {% for scale, offset in factors %}
    f16vec4 scale{{ loop.index0 }} = f16vec4({{ scale }}), offset{{ loop.index0 }} = f16vec4({{ offset }}{{ " - 8.0 * %s" % scale if is_biased }});
  {% endfor %}
    for (int turn = 0; turn < {{ turns }};) {
  {% for m in rows %}
      f16vec4 {% for q in quad_range %}run{{ m }}_{{ q }} = f16vec4(0){{ ";" if loop.last else ", " }}{% endfor +%}
  {% endfor %}
      int run_end = min(turn + {{ run_turns }}, {{ turns }});
      [[dont_unroll]] do {
        {{ per_turn | indent(8) }}
  {% for m in rows %}
    {% for vector in left[m] %}
        f16vec4 a{{ m }}_{{ loop.index0 }} = {{ vector }};
    {% endfor %}
  {% endfor %}
  {% for vectors in weights %}
    {% set k = loop.index0 %}
    {% for q in quad_range %}
      {% if bits %}
        f16vec4 w{{ k }}_{{ q }} = fma(integers_of({{ vectors[q] }}, {{ k % (32 // bits) }}), scale{{ q }}, offset{{ q }});
      {% else %}
        f16vec4 w{{ k }}_{{ q }} = {{ vectors[q] }};
      {% endif %}
      {% for m in rows %}
        run{{ m }}_{{ q }} = fma(f16vec4(a{{ m }}_{{ k // 4 }}[{{ k % 4 }}]), w{{ k }}_{{ q }}, run{{ m }}_{{ q }});
      {% endfor %}
    {% endfor %}
  {% endfor %}
      } while (++turn < run_end);
  {% for m in rows %}
    {% for q in quad_range %}
      sum{{ m }}_{{ q }} += vec4(mix(f16vec4(0), run{{ m }}_{{ q }}, bvec4({{ counts[m] }})));
    {% endfor %}
  {% endfor %}
    }
{% endcall +%}

{{ tiles.end() }}
}
