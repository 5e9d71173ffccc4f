// 16-bit floats, by their bits: Vulkan's own conversions may truncate, and may flush denormals.

float bfloat16_widen(uint bits) { return uintBitsToFloat(bits << 16); }
uint bfloat16_bits(float x) {
  uint bits = floatBitsToUint(x);
  return mix(bits + 0x7FFFu + (bits >> 16 & 1u) >> 16, 0x7FC0u, f32_isnan(x));
}

float float16_widen(uint bits) {
  int size = int(bits & 0x7FFFu);
  int wide = (size << 13) + mix(112 << 23, 224 << 23, size >= 0x7C00);
  float result = mix(intBitsToFloat(wide), float(size) * 5.9604644775390625e-8, size < 0x400);
  return uintBitsToFloat(floatBitsToUint(result) | (bits & 0x8000u) << 16);
}
uint float16_bits(float x) {
  int size = f32_magnitude(x);
  int normal = min(size - (112 << 23) + 0xFFF + (size >> 13 & 1) >> 13, 0x7C00);
  int denormal = int(roundEven(intBitsToFloat(min(size, 113 << 23)) * 16777216.0));
  int bits = mix(normal, denormal, size < 113 << 23);
  return uint(mix(bits, 0x7E00, f32_isnan(x))) | floatBitsToUint(x) >> 16 & 0x8000u;
}

// For precision="fp16", where speed counts for more than denormals.
vec4 widen_four(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

float f32_as_float16(float x) { return float16_widen(float16_bits(x)); }
float f32_as_bfloat16(float x) { return bfloat16_widen(bfloat16_bits(x)); }
