{# What every shader starts with: extensions, operands, push constants and helpers. #}
#version 450
{% set by_extension = capabilities.float_controls_extension and not tuning.blocked.matrices %}
#pragma vulkan({{ "1.2" if capabilities.preserves_specials and not by_extension else "1.1" }})
#extension GL_EXT_control_flow_attributes : require
{% if cooperative is defined %}
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
{% endif %}
{% if halves is defined and halves %}
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
{% endif %}
{% if capabilities.half_arithmetic and halves is defined and halves %}
// glslang can set an execution mode for one width only, so `emit/glslang.py` heeds this.
#pragma preserve_specials(16)
{% endif %}
{% if tuning.weights == "address" %}
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
{% elif tuning.weights == "quad" %}
#extension GL_KHR_shader_subgroup_quad : require
{% endif %}
{% if tuning.weights == "shuffle" or capabilities.shuffles %}
#extension GL_KHR_shader_subgroup_shuffle : require
{% endif %}
{% if capabilities.preserves_specials %}
#extension GL_EXT_spirv_intrinsics : require
// SignedZeroInfNanPreserve, for 32 bits. Vulkan 1.2 has it built in.
  {% if by_extension %}
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
  {% else %}
spirv_execution_mode(capabilities = [4466], 4461, 32);
  {% endif %}
{% endif %}

{% for operand in bound %}
  {% set binding = loop.index0 %}
  {% if operand.has_texels %}
layout(binding = {{ binding }}) uniform {{ "u" if operand.binding == "WordTexels" }}samplerBuffer {{ operand.name }};
  {% endif %}
  {% for type in declared(operand) if operand.binding == "Storage" %}
    {% set access = "readonly" if not operand.written else "" if operand.read else "writeonly" %}
layout(binding = {{ binding }}, std430) {{ access }} buffer Block_{{ operand.name }}_{{ type }} {
  {{ type }} {{ operand.name }}_{{ type }}[];
};
  {% endfor %}
{% endfor %}
{% for operand in addressed %}
  {% for type in operand.views %}
layout(buffer_reference, std430, buffer_reference_align = {{ 16 if type.endswith("4") else 8 if type.endswith("2") else 4 }}) readonly buffer
    Pointer_{{ operand.name }}_{{ type }} { {{ type }} v[]; };
#define {{ operand.name }}_{{ type }} Pointer_{{ operand.name }}_{{ type }}({{ operand.name }})
  {% endfor %}
{% endfor %}
{% if addressed or parameter_count %}
layout(push_constant) uniform Parameters {
  {% for operand in addressed %}
  uvec2 {{ operand.name }};
  {% endfor %}
  {% for i in range(parameter_count) %}
  int p{{ i }};
  {% endfor %}
};
{% endif %}

// The runtime folds a large grid into two axes, and may add a few workgroups in doing so.
int workgroup() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }

{% if addressed %}
// An address so many bytes further on. A constant index from there costs no arithmetic of its own.
uvec2 advanced(uvec2 address, int bytes) {
  uint carry, low = uaddCarry(address.x, uint(bytes), carry);
  return uvec2(low, address.y + carry + uint(bytes >> 31));
}

{% endif %}
// Element i of an array, given the vector that holds it.
float pick(vec4 four, int i) {
  vec2 two = mix(four.xy, four.zw, bvec2((i & 2) != 0));
  return mix(two.x, two.y, (i & 1) != 0);
}
int pick(ivec4 four, int i) {
  ivec2 two = mix(four.xy, four.zw, bvec2((i & 2) != 0));
  return mix(two.x, two.y, (i & 1) != 0);
}
{% if halves is defined and halves %}

f16vec4 as_halves(uvec2 bits) { return f16vec4(unpackFloat2x16(bits.x), unpackFloat2x16(bits.y)); }
{% endif %}

{% include "include/views.glsl" %}
{% include "include/float32.glsl" %}

{% include "include/halves.glsl" %}

{% include "include/activations.glsl" %}

{% include "include/integers.glsl" %}
