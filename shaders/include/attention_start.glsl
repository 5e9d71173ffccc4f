{# Which `height` queries a workgroup has, and which keys, of which a pass takes `span`. #}
{{ head }}
int thread = int(gl_LocalInvocationID.x), row_end = {{ rows.first }} + {{ rows.count }};
uint row_blocks = uint({{ rows.count }} + {{ height - 1 }}) / {{ height }}u;
uint slab = uint(workgroup()) / row_blocks;
int top = {{ rows.first }} + int(uint(workgroup()) % row_blocks) * {{ height }};
int batch = int(slab / {{ parts }}u), part = int(slab % {{ parts }}u);
// A workgroup beyond the last repeats that one's batch, and stores nothing.
bool surplus = batch >= {{ batches.count }};
batch = {{ batches.first }} + min(batch, {{ batches.count }} - 1);
int filled = keys_in_use();
int per_part = int(uint(filled + {{ parts * span - 1 }}) / {{ parts * span }}u) * {{ span }};
int begin = part * per_part, end = min(begin + per_part, filled);
{% if causal %}
end = min(end, int(uint(top + {{ height - 1 }}) / {{ heads_per_key }}u) + 1);
{% endif %}
