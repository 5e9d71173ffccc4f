{#
  A team of `lanes` invocations takes one row. It reduces the row once per pass, and each pass may
  use the totals before it. Then it writes one value, or a whole row of a dense [rows, length]
  output. A step covers four elements if 4 divides the length, and else one. The operands may have
  any layout. A team of several takes turns with the steps, and joins its totals in shared memory;
  or by shuffles, if the target allows them and the driver has put the team in one subgroup.

  A scan has one invocation per row. Its last pass has no loop of its own: the total is carried
  along while the row is written.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ teams * lanes }}) in;

{% for pass in passes if lanes > 1 %}
shared {{ pass.type }} all_{{ pass.name }}[{{ teams * lanes }}];
{% endfor %}

void main() {
  int thread = int(gl_LocalInvocationID.x);
{% if lanes > 1 and capabilities.shuffles %}
  bool shuffles = gl_SubgroupSize >= {{ lanes }}u && gl_NumSubgroups * gl_SubgroupSize == {{ teams * lanes }}u;
  if (shuffles) thread = int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID);
{% endif %}
  int lane = thread & {{ lanes - 1 }};
  int row = workgroup() * {{ teams }} + int(uint(thread) / {{ lanes }}u);
  {{ head | indent(2) }}
{% if lanes == 1 %}
  if (row >= {{ rows.count }}) return;
  row += {{ rows.first }};
{% else %}
  // A team beyond the last row repeats that one, since none may return before a barrier.
  bool surplus = row >= {{ rows.count }};
  row = {{ rows.first }} + min(row, {{ rows.count }} - 1);
{% endif %}
{% for pass in passes %}

  {{ pass.setup | indent(2) }}
  {{ pass.type }} {{ pass.name }} = {{ pass.start }};
  {% if pass.body is defined %}
  for (int step = lane; step < {{ steps }}; step += {{ lanes }}) {
    {{ pass.body | indent(4) }}
    {{ pass.name }} = {{ pass.next }};
  }
  {% endif %}
  {% if lanes > 1 %}
    {% if capabilities.shuffles %}
  if (shuffles) {
    subgroupBarrier();
    for (uint apart = 1u; apart < {{ lanes }}u; apart *= 2u) {
      {{ pass.type }} lane0 = {{ pass.name }}, lane1 = subgroupShuffleXor({{ pass.name }}, apart);
      {{ pass.pairing | indent(6) }}
    }
  } else
    {% endif %}
  {
    all_{{ pass.name }}[thread] = {{ pass.name }};
    barrier();
    {% for other in range(lanes) %}
    {{ pass.type }} lane{{ other }} = all_{{ pass.name }}[thread - lane + {{ other }}];
    {% endfor %}
    {{ pass.joining | indent(4) }}
  }
  {% endif %}
{% endfor %}

{% if lanes > 1 %}
  if ({{ "surplus" if per_element else "surplus || lane != 0" }}) return;
{% endif %}
  {{ setup | indent(2) }}
{% if per_element %}
  for (int step = lane; step < {{ steps }}; step += {{ lanes }}) {
    {{ finish | indent(4) }}
  }
{% else %}
  {{ finish }}
{% endif %}
}
