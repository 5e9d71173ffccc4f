// Activations in 16 bits, with the range of float32. A group of four is coded in one of three ways.
//
// - Usually each half is the float16 of ACTIVATION_SCALE times its value.
// - If one of those is too large or not finite, the first half has the exponent of an infinity.
//   The two lowest bits of the halves form a byte, with the first's own exponent and a count of
//   factors of 2^17 that all four have.
// - If all are below 2^-11, each half has a sign and ten bits of magnitude. The two lowest bits of
//   the exponents form a byte, which says by how many powers of two those are shifted.
//
// So a product may take the halves as they are. A group of the second kind makes its sums infinite
// or NaN, and one of the third adds next to nothing.

#define ACTIVATION_SCALE 64.0

float power_of_two(int n) { return intBitsToFloat(n + 127 << 23); }
int greatest_of(ivec4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

vec4 decoded_in_full(uvec2 bits) {
  uvec4 halves = uvec4(bits.x, bits.x >> 16, bits.y, bits.y >> 16);
  bool is_large = (bits.x & 0x7C00u) == 0x7C00u, is_small = ((bits.x | bits.y) & 0x70007000u) == 0u;
  uvec4 pairs = (halves >> mix(10u, 0u, is_large) & 3u) << uvec4(0, 2, 4, 6);
  uint byte = pairs.x | pairs.y | pairs.z | pairs.w;
  halves &= mix(mix(0xFFFFu, 0x83FFu, is_small), 0xFFFCu, is_large);
  halves.x = mix(halves.x, halves.x & 0x83FFu | (byte & 31u) << 10, is_large);
  int power = mix(mix(0, 3 - int(byte & 127u), is_small), 17 * int(byte >> 5), is_large);
  vec4 wide = vec4(float16_widen(halves.x), float16_widen(halves.y), float16_widen(halves.z),
                   float16_widen(halves.w));
  return wide * power_of_two(max(power - 6, -126));
}

uvec2 encoded_in_full(vec4 x) {
  ivec4 sizes = floatBitsToInt(x) & 0x7FFFFFFF;
  int peak = greatest_of(sizes);
  int exponent = (greatest_of(mix(ivec4(0), sizes, lessThan(sizes, ivec4(0x7F800000)))) >> 23) - 121;
  bool is_large = peak >= floatBitsToInt(1023.0), is_small = peak < 110 << 23;
  int factors = max(exponent + 2, 0) * 241 >> 12;  // divided by 17
  int power = mix(mix(0, mix(exponent + 15, 3, peak < 1 << 23), is_small), 17 * factors, is_large);
  x *= power_of_two(6 - power);
  uvec4 halves = uvec4(float16_bits(x.x), float16_bits(x.y), float16_bits(x.z), float16_bits(x.w));
  uvec4 large = halves + 2u & 0xFFFCu, small = halves & 0x8000u | min(halves & 0x7FFFu, 0x3FFu);
  uint byte = mix(uint(3 - power), large.x >> 10 & 31u | uint(factors << 5), is_large);
  uvec4 pairs = uvec4(byte) >> uvec4(0, 2, 4, 6) & 3u;
  large.x |= 0x7C00u;
  halves = mix(mix(halves, small | pairs << 10, bvec4(is_small)), large | pairs, bvec4(is_large));
  return halves.xz | halves.yw << 16;
}

{# The device's own conversions may flush denormals, which is harmless beside 2^-3. #}
vec4 decoded(uvec2 bits) {
{% if not quirks.slow_branches %}
  uvec2 large = bits | bits << 1 & bits << 2;  // at the top of an exponent of 12 or more
  bool is_usual = either(((large.x | large.y) & 0x40004000u) != 0u, (bits.x | bits.y) == 0u);
  if (both(is_usual, (bits.x & 0x7C00u) != 0x7C00u)) return widen_four(bits) * (1.0 / ACTIVATION_SCALE);
{% endif %}
  return decoded_in_full(bits);
}

uvec2 encoded(vec4 x) {
{% if not quirks.slow_branches %}
  int peak = greatest_of(floatBitsToInt(x) & 0x7FFFFFFF);
  if (either(uint(peak - (118 << 23)) < uint(floatBitsToInt(1023.0) - (118 << 23)), peak == 0)) {
    // Rounded here, since the conversion may truncate.
    vec4 near = intBitsToFloat(floatBitsToInt(x * ACTIVATION_SCALE) + 0x1000 & ~0x1FFF);
    return uvec2(packHalf2x16(near.xy), packHalf2x16(near.zw));
  }
{% endif %}
  return encoded_in_full(x);
}

// Whether sums of float16 products may have overflowed or underflowed, by their `size_of`.
bool is_doubtful(float size, float least) {
  return uint(floatBitsToInt(size) - floatBitsToInt(least)) >= uint(0x7F800000 - floatBitsToInt(least));
}
float size_of(vec4 sums) { return abs(sums.x) + abs(sums.y) + abs(sums.z) + abs(sums.w); }

// Whether float16 has held some groups well enough: `firsts` adds up their first halves, and `bits`
// has all their bits. One of them must be large beside what the small ones lose.
bool are_held(float firsts, uint bits) {
  return both(f32_magnitude(firsts) < 0x7F800000, either((bits & 0x40004000u) != 0u, bits == 0u));
}

vec4 undecoded(uvec2 bits) { return uintBitsToFloat(bits.xyxy); }
