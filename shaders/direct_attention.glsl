{#
  Attention as include/attention_tiles.glsl describes it, for GPUs with few registers or no fast
  shared memory. Queries, keys and values come straight from the cache, in loops that stay rolled.
#}
{% include "include/prelude.glsl" %}
{% import "include/attention_tiles.glsl" as tiles with context %}

{% include "include/attention_operands.glsl" %}

{{ tiles.declare() }}
void main() {
  {{ tiles.start() | indent(2) }}
  for (int first = begin; first < end; first += {{ tiles.span }}) {
    {{ tiles.scores }} {{ names("score{}", tiles.ms) | join(", ") }};
    {{ tiles.multiply_in_place() | indent(4) }}
    {{ tiles.score() | indent(4) }}
    barrier();
    {{ tiles.soften() | indent(4) }}
    barrier();
{% filter indent(4, first=True) %}
{% call(j, n) tiles.weigh_all("dont_unroll") %}{{ tiles.value_in_place(j, n) }}{% endcall %}
{% endfilter %}
  }
  {{ tiles.end() | indent(2) }}
}
