{#
  One round of a merge sort, over rows of positions that are sorted in runs of 2^round. One
  invocation takes one entry. It finds by bisection how many entries of the neighbouring run go
  before it, which tells its place in the two runs merged. Ties go to the first run.
#}
{% include "include/prelude.glsl" %}

layout(local_size_x = {{ tuning.workgroup }}) in;

void main() {
  int own = workgroup() * {{ tuning.workgroup }} + int(gl_LocalInvocationID.x);
  {{ head | indent(2) }}
  int row = int(uint(own) / uint({{ length }}));
  if (row >= {{ rows.count }}) return;
  own -= row * {{ length }};
  row += {{ rows.first }};

  int run = own >> {{ round }};
  bool second = (run & 1) != 0;
  int neighbour = min((run ^ 1) << {{ round }}, {{ length }});
  int low = neighbour, high = min(neighbour + (1 << {{ round }}), {{ length }});
  {{ setup | indent(2) }}
  for (int halving = 0; halving <= {{ round }}; ++halving) {
    int probe = min(low + high >> 1, {{ length }} - 1);
    {{ probing | indent(4) }}
    bool open = low < high;
    low = mix(low, probe + 1, both(open, {{ goes_before }}));
    high = mix(high, probe, both(open, !{{ goes_before }}));
  }
  int place = own - ((run & 1) << {{ round }}) + low - neighbour;
  {{ finish | indent(2) }}
}
