{# Reads and writes a binding as other types than the one that it is declared with. #}
{% macro bits(type, value) -%}
  {{ "floatBitsToUint" if type in ("float", "vec4") else unsigned(type) }}({{ value }})
{%- endmacro %}
{% macro typed(type, value) -%}
  {{ "uintBitsToFloat" if type in ("float", "vec4") else type }}({{ value }})
{%- endmacro %}
{% macro unsigned(type) -%}
  {{ "uint" if words_of(type) == 1 else "uvec%d" % words_of(type) }}
{%- endmacro %}
{% for operand in bound if operand.binding == "Storage" %}
  {% for own in declared(operand) %}
    {% set array = operand.name ~ "_" ~ own %}
    {% for type in operand.views if type != own %}
      {% set parts = words_of(type) // words_of(own) %}
      {% if operand.read or not operand.written %}
{{ type }} get_{{ operand.name }}_{{ type }}(int i) {
        {% if parts %}
  {{ unsigned(type) }} words = {{ unsigned(type) }}(
          {%- for n in range(parts) %}{{ bits(own, "%s[%d * i + %d]" % (array, parts, n)) }}{{ ", " if not loop.last }}{% endfor %});
        {% elif words_of(own) == 2 * words_of(type) %}
  {{ own }} both = {{ array }}[i >> 1];
          {% if own == "uvec4" %}
  uvec2 words = mix(both.xy, both.zw, bvec2((i & 1) != 0));
          {% else %}
  uint words = mix(both.x, both.y, (i & 1) != 0);
          {% endif %}
        {% else %}
  uint words = uint(pick(ivec4({{ array }}[i >> 2]), i));
        {% endif %}
  return {{ typed(type, "words") }};
}
      {% endif %}
      {% if operand.written %}
void set_{{ operand.name }}_{{ type }}(int i, {{ type }} value) {
  {{ unsigned(type) }} words = {{ bits(type, "value") }};
        {% for n in range(parts) %}
          {% set part = "xyzw"[n * words_of(own) : (n + 1) * words_of(own)] %}
  {{ array }}[{{ parts }} * i + {{ n }}] = {{ typed(own, "words." ~ part) }};
        {% endfor %}
}
      {% endif %}
    {% endfor %}
  {% endfor %}
{% endfor %}
