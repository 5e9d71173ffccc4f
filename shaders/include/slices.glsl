{# Joins the sums of a workgroup's slices, which lie along y, in the first. The others return. #}
{% macro declare(lanes, slices, quads) %}
{% if slices > 1 %}
shared vec4 partial[{{ slices * lanes * quads }}];  // [slice, quad, lane]
{% endif %}
{% endmacro %}

{% macro join(lanes, slices, quads) %}
{% if slices > 1 %}
int slice = int(gl_LocalInvocationID.y);
  {# Many slices are joined in two rounds. #}
  {% for count, kept in ([(slices, 8), (8, 1)] if slices > 16 else [(slices, 1)]) %}
if (slice >= {{ kept }} && slice < {{ count }}) {
    {% for q in range(quads) %}
  partial[(slice * {{ quads }} + {{ q }}) * {{ lanes }} + lane] = sum0_{{ q }};
    {% endfor %}
}
barrier();
for (int other = slice + {{ kept }}; slice < {{ kept }} && other < {{ count }}; other += {{ kept }}) {
    {% for q in range(quads) %}
  sum0_{{ q }} += partial[(other * {{ quads }} + {{ q }}) * {{ lanes }} + lane];
    {% endfor %}
}
  {% endfor %}
if (slice != 0) return;
{% endif %}
{% endmacro %}
