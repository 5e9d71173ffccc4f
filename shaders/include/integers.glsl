// Integer arithmetic that wraps as PyTorch's does. An int64 is two words, the low one first.

bool i64_negative(uvec2 a) { return int(a.y) < 0; }
uvec2 i64_from_int(int a) { return uvec2(a, a >> 31); }

uvec2 i64_add(uvec2 a, uvec2 b) {
  uint low = a.x + b.x;
  return uvec2(low, a.y + b.y + uint(low < a.x));
}
uvec2 i64_sub(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }
uvec2 i64_neg(uvec2 a) { return i64_sub(uvec2(0), a); }
uvec2 i64_neg_if(uvec2 a, bool negate) { return mix(a, i64_neg(a), bvec2(negate)); }
uvec2 i64_abs(uvec2 a) { return i64_neg_if(a, i64_negative(a)); }

uvec2 i64_mul(uvec2 a, uvec2 b) {
  uint high, low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}

bool i64_lt(uvec2 a, uvec2 b) { return mix(int(a.y) < int(b.y), a.x < b.x, a.y == b.y); }
bool i64_le(uvec2 a, uvec2 b) { return !i64_lt(b, a); }
uvec2 i64_max(uvec2 a, uvec2 b) { return mix(a, b, bvec2(i64_lt(a, b))); }
uvec2 i64_min(uvec2 a, uvec2 b) { return mix(b, a, bvec2(i64_lt(a, b))); }

float i64_to_float(uvec2 a) {
  uvec2 size = i64_abs(a);
  // The top 30 bits, with the last set if any below is, round to the same float as all 64 do.
  int shift = max(mix(findMSB(size.x), findMSB(size.y) + 32, size.y != 0u) - 29, 0);
  int near = shift & 31;
  uint top = mix(size.x >> near | size.y << 1 << 31 - near, size.y >> near, shift >= 32);
  uint below = (1u << near) - 1u;
  uint lost = mix(size.x & below, size.x | size.y & below, shift >= 32);
  float result = float(int(top | uint(lost != 0u))) * intBitsToFloat(shift + 127 << 23);
  return mix(result, -result, i64_negative(a));
}

uvec2 i64_from_float(float x) {
  int bits = floatBitsToInt(x), shift = (bits >> 23 & 255) - 150;
  uint mantissa = uint(bits & 0x007FFFFF | 0x00800000);
  int left = clamp(shift, 0, 63);
  mantissa >>= clamp(-shift, 0, 31);
  uvec2 size = mix(uvec2(mantissa << (left & 31), mantissa >> 1 >> 31 - (left & 31)),
                   uvec2(0u, mantissa << (left & 31)), bvec2(left >= 32));
  // What does not fit becomes the least int64, as on x86.
  return mix(i64_neg_if(size, bits < 0), uvec2(0u, 0x80000000u), bvec2(shift >= 40));
}

// Quotients are rounded towards zero. GLSL leaves signed division undefined for some operands.
int i32_quotient(int a, int b) {
  int size = int(uint(abs(a)) / max(uint(abs(b)), 1u));
  return mix(size, -size, (a ^ b) < 0);
}

uvec2 i64_quotient(uvec2 a, uvec2 b) {
  uvec2 size = i64_abs(a), divisor = i64_abs(b), rest = uvec2(0);
  if ((size.y | divisor.y) == 0u) {
    size.x /= max(divisor.x, 1u);
  } else {
    // Long division: the dividend leaves `size` at the top as the quotient enters at the bottom.
    for (int bit = 0; bit < 64; ++bit) {
      rest = uvec2(rest.x << 1 | size.y >> 31, rest.y << 1 | rest.x >> 31);
      bool fits = mix(rest.y > divisor.y, rest.x >= divisor.x, rest.y == divisor.y);
      rest = mix(rest, i64_sub(rest, divisor), bvec2(fits));
      size = uvec2(size.x << 1 | uint(fits), size.y << 1 | size.x >> 31);
    }
  }
  return i64_neg_if(size, i64_negative(a) != i64_negative(b));
}

// A shift by a negative count, or by the width or more, shifts everything out.
int i32_shl(int a, int count) { return mix(0, a << (count & 31), uint(count) < 32u); }
int i32_shr(int a, int count) { return a >> min(uint(count), 31u); }

uvec2 i64_shl(uvec2 a, uvec2 count) {
  uint near = count.x & 31u;
  uvec2 moved = uvec2(a.x << near, a.y << near | a.x >> 1 >> 31u - near);
  moved = mix(moved, uvec2(0u, moved.x), bvec2(count.x >= 32u));
  return mix(moved, uvec2(0), bvec2((count.y | count.x >> 6) != 0u));
}
uvec2 i64_shr(uvec2 a, uvec2 count) {
  uint far = mix(count.x, 63u, (count.y | count.x >> 6) != 0u), near = far & 31u;
  uvec2 moved = uvec2(a.x >> near | a.y << 1 << 31u - near, int(a.y) >> near);
  return mix(moved, uvec2(moved.y, int(a.y) >> 31), bvec2(far >= 32u));
}

// A negative power is 0, unless the base is 1 or -1.
uvec2 i64_pow(uvec2 base, uvec2 exponent) {
  bool vanishes = both(i64_negative(exponent), i64_abs(base) != uvec2(1, 0));
  uvec2 result = uvec2(1, 0);
  while (exponent != uvec2(0)) {
    result = mix(result, i64_mul(result, base), bvec2((exponent.x & 1u) != 0u));
    base = i64_mul(base, base);
    exponent = uvec2(exponent.x >> 1 | exponent.y << 31, exponent.y >> 1);
  }
  return mix(result, uvec2(0), bvec2(vanishes));
}

// The first two words of Salmon and others' Philox4x32-10, for a counter whose other two are 0.
uvec2 philox(uvec2 key, uvec2 counter) {
  uvec4 c = uvec4(counter, 0u, 0u);
  uvec2 high, low;
{% for _ in range(10) %}
  umulExtended(uvec2(0xD2511F53u, 0xCD9E8D57u), c.xz, high, low);
  c = uvec4(high.y ^ c.y ^ key.x, low.y, high.x ^ c.w ^ key.y, low.x);
  key += uvec2(0x9E3779B9u, 0xBB67AE85u);
{% endfor %}
  return c.xy;
}
