{#
  One phase of a sequential algorithm, which the turn picks. One invocation takes one line: it runs
  the phase's loops, and may then update one element of the output. The operands may have any layout.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ tuning.workgroup }}) in;

void main() {
  int line = workgroup() * {{ tuning.workgroup }} + int(gl_LocalInvocationID.x);
  {{ head | indent(2) }}
  if (line >= {{ lines.count }}) return;
  line += {{ lines.first }};
  {{ setup | indent(2) }}
{% for phase in phases %}
  if ({{ phase.is_due }} && line < {{ phase.line_count }}) {
  {% for each in phase.loops %}
    {{ each.setup | indent(4) }}
    {% for type, name, start, _ in each.carried %}
    {{ type }} {{ name }} = {{ start }};
    {% endfor %}
    for (int step = 0; step < {{ each.length }}; ++step) {
      {{ each.body | indent(6) }}
    {% for _, name, _, next in each.carried %}
      {{ name }} = {{ next }};
    {% endfor %}
    }
  {% endfor %}
    {{ phase.finish | indent(4) }}
    if ({{ phase.active }}) {{ phase.store }}
  }
{% endfor %}
}
