{#
  One invocation computes a group of four consecutive elements of a dense output. A group fills
  whole words in every dtype, so no word has two writers. The operands may have any layout: views
  are index arithmetic in `main`. `tail` is the last group, if 4 does not divide the size.
  Where groups share loads, `main` takes several, and `group` numbers such sets.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ tuning.workgroup }}) in;

void main() {
  int group = workgroup() * {{ tuning.workgroup }} + int(gl_LocalInvocationID.x);
  {{ setup | indent(2) }}
  if (group >= {{ run.count }}) return;
  group += {{ run.first }};
{% if main %}
  if (group < {{ whole }}) {
    {{ main | indent(4) }}
  }
{% endif %}
{% if tail %}
  if (group == {{ whole }}) {
    {{ tail | indent(4) }}
  }
{% endif %}
}
