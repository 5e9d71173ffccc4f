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

    int turns = int(uint(min({{ tiles.span }}, end - first)) / {{ tile.columns * weighing.steps | length }}u), own_quad = {{ tiles.quad(0) }};
    {{ weighing.setup | indent(4) }}
    {{ tiles.clear("run") | indent(4) }}
    [[dont_unroll]] for (int turn = 0; turn < turns; ++turn) {
      int own_key = first + turn * {{ tile.columns * weighing.steps | length }};
      {{ tiles.clear("part") | indent(6) }}
{% for statements, values in weighing.steps %}
      {{ statements | indent(6) }}
      {{ tiles.weigh("turn * %d + %d" % (loop.length, loop.index0), values) | indent(6) }}
{% endfor %}
{# Weighted values seldom cancel, so each addition to a long sum would lose much of its term. #}
{% for m in tiles.ms if halves %}
      run{{ m }}_0 += part{{ m }}_0;
{% endfor %}
    }
    {{ tiles.weigh_the_rest("turns * %d" % (tile.columns * weighing.steps | length)) | indent(4) }}
  }
  {{ tiles.end() | indent(2) }}
}
