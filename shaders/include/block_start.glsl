{# Which block a workgroup has, and which rows of the left operand an invocation fetches. #}
{{ head }}
int thread = int(gl_LocalInvocationID.x), row_end = {{ rows.first }} + {{ rows.count }};
uint row_blocks = uint({{ rows.count }} + {{ block.rows - 1 }}) / {{ block.rows }}u;
uint slab = uint(workgroup()) / row_blocks;
int top = {{ rows.first }} + int(uint(workgroup()) % row_blocks) * {{ block.rows }};
int batch = int(slab / uint({{ panels.count }}));
int panel = {{ panels.first }} + int(slab % uint({{ panels.count }}));
// A workgroup beyond the last repeats that one's batch, and stores nothing.
bool surplus = batch >= {{ batches.count }};
batch = {{ batches.first }} + min(batch, {{ batches.count }} - 1);

int own_step = int(uint(thread) % {{ steps }}u), own_row = int(uint(thread) / {{ steps }}u);
{% for _ in lefts %}
int row{{ loop.index0 }} = min(top + own_row + {{ loop.index0 * row_stride }}, row_end - 1);
{% endfor %}
{{ per_block }}
