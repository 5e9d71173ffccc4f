{# The operands and the output of attention, as functions. #}
{% for function in functions %}
{{ function.signature }} {
  {{ function.body | indent(2) }}
}

{% endfor %}
// What the scores are taken relative to. A query that has seen no key has a peak of -inf.
float base_of(float peak) { return mix(peak, 0.0, floatBitsToUint(peak) == 0xFF800000u); }

// exp(x) for x <= 0. The device's own is exact enough for a weight, which is small where it errs.
float fade(float x) { return mix(exp2(max(x * 1.442695041, -150.0)), x, f32_isnan(x)); }

// With several parts, a row is left undivided, and its greatest score and total weight follow it.
void finish(int batch, int part, int row, int quad, vec4 sum, float peak, float total) {
{% if parts == 1 %}
  // A query that sees no key gives zeros.
  store(batch, part, row, quad, sum * mix(1.0 / total, 0.0, f32_magnitude(total) == 0));
{% else %}
  store(batch, part, row, quad, sum);
  if (quad == 0) store(batch, part, row, {{ quads }}, vec4(peak, total, total, total));
{% endif %}
}
