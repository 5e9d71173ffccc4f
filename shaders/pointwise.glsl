{#
  One invocation computes a group of four consecutive elements of a dense output. A group fills
  whole words in every dtype, so no word has two writers. The operands may have any layout: views
  are index arithmetic in `main`. `tail` is the last group, if 4 does not divide the size.
  Where groups share loads, `main` takes several, and `group` numbers such sets.

  Where it reads many activations in 16 bits, `main` takes their halves as they are, and `again`
  computes the groups one by one if float16 has not held them.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ tuning.workgroup }}) in;

void main() {
  int group = workgroup() * {{ tuning.workgroup }} + int(gl_LocalInvocationID.x);
  {{ setup | indent(2) }}
  if (group >= {{ run.count }}) return;
  group += {{ run.first }};
{% if main is not none %}
  if (group < {{ whole }}) {
    {{ main | indent(4) }}
  {% if again %}
    if ({{ again.is_sound }}) {
      {{ stores | indent(6) }}
      return;
    }
    [[dont_unroll]] for (int member = 0; member < {{ again.count }}; ++member) {
      // The compiler cannot tell that it is the same, and so keeps no register for this loop.
      int same_group = group + (member >> 16);
      {{ again.body | indent(6) }}
    }
  {% else %}
    {{ stores | indent(4) }}
  {% endif %}
  }
{% endif %}
{% if tail %}
  if (group == {{ whole }}) {
    {{ tail | indent(4) }}
  }
{% endif %}
}
