// float32 functions with eager PyTorch's results. Vulkan's own are loosely specified, and undefined
// on special values. Drivers may assume that there are none, so those are recognized by their bits.

#define F32_INF uintBitsToFloat(0x7F800000u)
#define F32_NAN uintBitsToFloat(0x7FC00000u)

int f32_magnitude(float x) { return floatBitsToInt(x) & 0x7FFFFFFF; }
bool f32_isnan(float x) { return f32_magnitude(x) > 0x7F800000; }
bool f32_isinf(float x) { return f32_magnitude(x) == 0x7F800000; }
bool f32_unordered(float a, float b) {
  return max(f32_magnitude(a), f32_magnitude(b)) > 0x7F800000;
}
float f32_with_sign(float size, float of) {
  return uintBitsToFloat(floatBitsToUint(size) | floatBitsToUint(of) & 0x80000000u);
}

// Nothing here may branch: SwiftShader's compile time doubles with each branch inside a loop.
// && and || do, unless their operands are plain names.
bool both(bool a, bool b) { return a && b; }
bool either(bool a, bool b) { return a || b; }

bool f32_lt(float a, float b) { return both(a < b, !f32_unordered(a, b)); }
bool f32_le(float a, float b) { return both(a <= b, !f32_unordered(a, b)); }
bool f32_eq(float a, float b) { return both(a == b, !f32_unordered(a, b)); }
float f32_max(float a, float b) { return mix(max(a, b), F32_NAN, f32_unordered(a, b)); }
float f32_min(float a, float b) { return mix(min(a, b), F32_NAN, f32_unordered(a, b)); }
float f32_clamp(float x, float low, float high) { return mix(clamp(x, low, high), x, f32_isnan(x)); }

float f32_precise_add(float a, float b) { precise float sum = a + b; return sum; }
float f32_precise_sub(float a, float b) { precise float rest = a - b; return rest; }

// As integers, the negative numbers down to -inf are the least, and below either sign's NaN.
float f32_relu(float x) { return mix(x, 0.0, floatBitsToInt(x) <= int(0xFF800000u)); }

// lavapipe gives anything at all for a divisor that it knows to be 0.
float f32_quotient(float a, float b) {
  return mix(a / b, a * f32_with_sign(F32_INF, b), f32_magnitude(b) == 0);
}

{% if capabilities.divides_exactly %}
float f32_divide(float a, float b) { return f32_quotient(a, b); }
{% else %}
// Vulkan allows an error of 2.5 in the last place, so 6 / 3 may be below 2. The remainder mends it.
// That is found from the mantissas as integers, since fma() need not be fused: their products wrap
// around, but differ by little.
float f32_divide(float a, float b) {
  float first = f32_quotient(a, b);
  ivec3 bits = floatBitsToInt(vec3(a, b, first)) & 0x7FFFFFFF;
  ivec3 exponents = bits >> 23, mantissas = bits & 0x007FFFFF | 0x00800000;
  int shift = exponents.x - exponents.y - exponents.z + 150;
  int rest = (mantissas.x << (shift & 31)) - mantissas.z * mantissas.y;
  float last_places = float(rest) / float(mantissas.y);
  float power = intBitsToFloat(floatBitsToInt(first) & int(0xFF800000u));
  float better = first + last_places * 1.1920928955078125e-7 * power;
  // Zeros, denormals, infinities and NaN stay as the driver gave them.
  return mix(first, better, all(lessThan(uvec3(exponents - 1), uvec3(254))));
}
{% endif %}

float f32_sqrt(float x) {
  bool is_own_root = either(f32_magnitude(x) == 0, floatBitsToUint(x) == 0x7F800000u);
  return mix(mix(sqrt(x), F32_NAN, floatBitsToUint(x) > 0x7F800000u), x, is_own_root);
}

// exp(r) - 1 for |r| <= ln(2) / 2, by its Taylor series.
float f32_small_expm1(float r) {
  float tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
  return r + r * r * (0.5 + r * (1.0 / 6.0 + r * tail));
}

float f32_exp(float x) {
  float bounded = clamp(x, -104.0, 89.0);
  int n = int(bounded * 1.442695041 + 200.5) - 200;
  // ln(2) in two parts, of which the first times n is exact.
{% if quirks.slow_precise %}
  float r = fma(float(n), 2.12194440e-4, fma(float(n), -0.693359375, bounded));
{% else %}
  precise float r = (bounded - float(n) * 0.693359375) + float(n) * 2.12194440e-4;
{% endif %}
  // 2^n in two factors, since it may itself be out of range.
  float part = intBitsToFloat(floatBitsToInt(1.0 + f32_small_expm1(r)) + (n >> 1 << 23));
  return mix(part * intBitsToFloat(n - (n >> 1) + 127 << 23), x, f32_isnan(x));
}

float f32_expm1(float x) {
  return mix(f32_exp(x) - 1.0, f32_small_expm1(x), f32_magnitude(x) < floatBitsToInt(0.34));
}

// log((1 + s) / (1 - s)) for |s| <= 0.18.
float f32_log_ratio(float s) {
  float q = s * s;
  return 2.0 * s + 2.0 * s * q * (1.0 / 3.0 + q * (1.0 / 5.0 + q * (1.0 / 7.0 + q * (1.0 / 9.0))));
}

float f32_log(float x) {
  // A denormal is its bits times 2^-149; drivers may flush it in arithmetic.
  int bits = floatBitsToInt(x);
  bool denormal = bits < 0x00800000;
  int normal = mix(bits, floatBitsToInt(float(bits)), denormal);
  int exponent = normal - 0x3F3504F3 >> 23;  // leaves a factor between sqrt(1/2) and sqrt(2)
  float m = intBitsToFloat(normal - (exponent << 23));
  float result = float(exponent - mix(0, 149, denormal)) * 0.6931471806 +
                 f32_log_ratio((m - 1.0) / (m + 1.0));
  result = mix(result, F32_NAN, floatBitsToUint(x) > 0x7F800000u);
  return mix(mix(result, x, bits == 0x7F800000), -F32_INF, f32_magnitude(x) == 0);
}

float f32_log1p(float x) {
  bool small = f32_magnitude(x) < floatBitsToInt(0.29);
  return mix(f32_log(1.0 + x), f32_log_ratio(x / (2.0 + x)), small);
}

float f32_pow(float x, float y) {
  bool whole = floor(y) == y;
  bool odd = both(whole, floor(0.5 * y) != 0.5 * y);
  // Small whole powers are products, so that they are exact where they can be.
  int count = int(min(abs(y), 128.0));
  float product = 1.0, square = abs(x);
{% for bit in range(7) %}
  product *= mix(1.0, square, (count & {{ 2 ** bit }}) != 0);
  square *= square;
{% endfor %}
  float result = mix(product, f32_divide(1.0, product), y < 0.0);
  result = mix(f32_exp(y * f32_log(abs(x))), result, both(whole, count < 128));
  result = mix(result, 1.0, both(abs(x) == 1.0, f32_isinf(y)));
  result = mix(result, f32_with_sign(result, x), odd);
  bool undefined = either(both(both(x < 0.0, !f32_isinf(x)), !whole), f32_unordered(x, y));
  bool one = either(f32_magnitude(y) == 0, floatBitsToInt(x) == 0x3F800000);
  return mix(mix(result, F32_NAN, undefined), 1.0, one);
}

float f32_tanh(float x) {
  float e = f32_expm1(2.0 * min(abs(x), 10.0));
  return mix(f32_with_sign(e / (e + 2.0), x), x, f32_isnan(x));
}

// A minimax fit of erf(x) / x up to 3.92, from where it rounds to 1. The relative error is 4e-7.
float f32_erf(float x) {
  float q = x * x;
  float above = 3.765621524e-3 + q * (2.848829823e-4 + q * 2.050088752e-6);
  float below = 1.496922595e-2 + q * (1.162536887e-3 + q * 3.809174348e-5);
  above = 1.128379146 + q * (0.1904065515 + q * (5.274873858e-2 + q * above));
  below = 1.0 + q * (0.5020761538 + q * (0.1141091505 + q * below));
  float size = mix(min(abs(x) * above / below, 1.0), 1.0, f32_magnitude(x) > floatBitsToInt(3.92));
  return mix(f32_with_sign(size, x), x, f32_isnan(x));
}

// 32 bits of 2 / pi, from `first` places behind the binary point. Those before the point are 0.
uint f32_two_over_pi(int first) {
  const uint words[8] = {0u,          0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u,
                         0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu};
  int word = first + 32 >> 5, shift = first & 31;
  return words[word] << shift | words[word + 1] >> 1 >> 31 - shift;
}

// sin(|x| + quarters * pi / 2). The angle is reduced in integers, which is exact at any size.
float f32_sine(float x, uint quarters) {
  int bits = max(f32_magnitude(x), 0x3F000000), first = (bits >> 23) - 152;
  uint mantissa = uint(bits & 0x007FFFFF | 0x00800000), high, low, carry, top, unused;
  umulExtended(mantissa, f32_two_over_pi(first + 32), high, low);
  umulExtended(mantissa, f32_two_over_pi(first + 64), top, unused);
  low = uaddCarry(low, top, carry);
  high += mantissa * f32_two_over_pi(first) + carry;  // quarter turns, with 30 bits of fraction
  uint turns = high + 0x20000000u >> 30;
  float r = (float(int(high - (turns << 30))) + float(low >> 8) / 16777216.0) * 1.462918079e-9;
  bool small = f32_magnitude(x) < 0x3F400000;
  r = mix(r, abs(x), small);
  turns = mix(turns, 0u, small) + quarters;

  float q = r * r;
  float sine = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0)));
  float cosine = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q / 40320.0)));
  float result = mix(sine, cosine, (turns & 1u) != 0u);
  return mix(mix(result, -result, (turns & 2u) != 0u), F32_NAN, bits >= 0x7F800000);
}
float f32_sin(float x) { return f32_sine(x, floatBitsToUint(x) >> 31 << 1); }
float f32_cos(float x) { return f32_sine(x, 1u); }

// The angle of (x, y). The ratio is brought within tan(pi / 8) of 0, where the series is short.
float f32_atan2(float y, float x) {
  bool infinite = both(f32_isinf(x), f32_isinf(y)), steep = f32_magnitude(y) > f32_magnitude(x);
  float low = intBitsToFloat(min(f32_magnitude(x), f32_magnitude(y)));
  float high = intBitsToFloat(max(f32_magnitude(x), f32_magnitude(y)));
  float scale = mix(1.0, 0.125, high > 1e37);  // GPUs divide only by less than 2^126
  float ratio = mix(mix(low * scale / (high * scale), 0.0, f32_magnitude(low) == 0), 1.0, infinite);
  bool turned = ratio > 0.4142135624;
  float t = mix(ratio, (ratio - 1.0) / (ratio + 1.0), turned), q = t * t;
  float tail = 1.0 / 9.0 + q * (-1.0 / 11.0 + q * (1.0 / 13.0 + q * (-1.0 / 15.0 + q / 17.0)));
  float angle = t + t * q * (-1.0 / 3.0 + q * (0.2 + q * (-1.0 / 7.0 + q * tail)));
  angle = mix(angle, angle + 0.7853981634, turned);
  angle = mix(angle, 1.570796327 - angle, steep);
  angle = mix(angle, 3.141592654 - angle, floatBitsToInt(x) < 0);
  return mix(f32_with_sign(angle, y), F32_NAN, f32_unordered(x, y));
}

// The exact remainder of the division towards zero, by long division of the mantissas.
float f32_fmod(float a, float b) {
  int size = f32_magnitude(a), divisor = f32_magnitude(b);
  int high = max(size >> 23, 1), low = max(divisor >> 23, 1);
  uint modulus = uint(max(divisor - (low - 1 << 23), 1));
  uint rest = uint(size - (high - 1 << 23)) % modulus;
  for (int left = high - low; left > 0; left -= 8) rest = (rest << min(left, 8)) % modulus;
  // rest * 2^(low - 150), put together by hand since it may be a denormal.
  int shift = min(23 - findMSB(rest), low - 1);
  int bits = mix(int(rest << shift) + (low - 1 - shift << 23), 0, rest == 0u);
  float result = mix(f32_with_sign(intBitsToFloat(bits), a), a, size < divisor);
  return mix(result, F32_NAN, either(either(size >= 0x7F800000, divisor == 0), f32_isnan(b)));
}
