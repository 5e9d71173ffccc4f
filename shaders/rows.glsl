{#
  One invocation takes one row. It reduces the row once per pass, and each pass may use the totals
  before it. Then it writes one value, or a whole row of a dense [rows, length] output. A step covers
  four elements if 4 divides the length, and else one. The operands may have any layout.
  A scan's last pass has no loop of its own: its total is carried along while the row is written.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ target.workgroup }}) in;

void main() {
  int row = workgroup() * {{ target.workgroup }} + int(gl_LocalInvocationID.x);
  {{ head | indent(2) }}
  if (row >= {{ rows.count }}) return;
  row += {{ rows.first }};
{% for pass in passes %}

  {{ pass.setup | indent(2) }}
  {{ pass.type }} {{ pass.name }} = {{ pass.start }};
  {% if pass.body is defined %}
  for (int step = 0; step < {{ steps }}; ++step) {
    {{ pass.body | indent(4) }}
    {{ pass.name }} = {{ pass.next }};
  }
  {% endif %}
{% endfor %}

  {{ setup | indent(2) }}
{% if per_element %}
  for (int step = 0; step < {{ steps }}; ++step) {
    {{ finish | indent(4) }}
  }
{% else %}
  {{ finish }}
{% endif %}
}
