{#
  One invocation takes one line, and its steps in order. At each it updates one element of the
  output, which has been filled before and has a word or two per element. If the elements are
  smaller, a line here is four of them.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ tuning.workgroup }}) in;

void main() {
  int line = workgroup() * {{ tuning.workgroup }} + int(gl_LocalInvocationID.x);
  {{ head | indent(2) }}
  if (line >= {{ lines.count }}) return;
  line += {{ lines.first }};
  {{ setup | indent(2) }}
  for (int step = {{ steps.first }}; step < {{ steps.first }} + {{ steps.count }}; ++step) {
    {{ body | indent(4) }}
    if ({{ active }}) {{ store }}
  }
}
