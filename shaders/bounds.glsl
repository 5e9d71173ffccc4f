{#
  The same shader, with a note of every index that is out of range. `head` has its declarations,
  and `rest` has its functions, with `main` renamed. There is no branch at an access, since
  SwiftShader's compile time doubles with each one inside a loop.
#}
{{ head }}
bool has_strayed = false;

int in_bounds(int index, int count) {
  bool outside = uint(index) >= uint(count);
  has_strayed = mix(has_strayed, true, outside);
  return mix(index, 0, outside);
}

{{ rest }}
void main() {
  unchecked_main();
  if (has_strayed) atomicOr({{ status }}_uint[0], {{ fault }}u);
}
