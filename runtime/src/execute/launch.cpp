#include "execute/launch.h"

#include <algorithm>
#include <cstring>

#include "memory/buffer.h"

namespace vkd {
namespace {

using schema::Binding;
using schema::Encoding;

constexpr uint64_t kMaxAxis = 65535;

uint32_t encode(Number value, Encoding encoding) {
  if (encoding == Encoding::Float32) {
    const auto real = static_cast<float>(value.as_real());
    uint32_t bits;
    std::memcpy(&bits, &real, sizeof bits);
    return bits;
  }
  const int64_t integer = value.as_integer();
  if (encoding == Encoding::Int32 && (integer < INT32_MIN || integer > INT32_MAX)) {
    fail(VKD_UNSUPPORTED, "a size of ", integer, " is too large for a shader's 32-bit indices");
  }
  return static_cast<uint32_t>(static_cast<uint64_t>(integer) >>
                               (encoding == Encoding::HighWord ? 32 : 0));
}

Span window(const schema::Operand& operand, const Span& whole, Scalars& scalars) {
  const uint64_t offset = scalars.size(operand.offset());
  const uint64_t nbytes = scalars.size(operand.nbytes());
  expect(lies_within(offset, nbytes, whole.nbytes), "an operand lies outside its memory");
  expect((whole.offset + offset) % kAlignment == 0, "an operand is not aligned");
  if (nbytes != 0) return {whole.buffer, whole.offset + offset, align_up(nbytes, kVectorBytes)};
  // Vulkan cannot bind an empty range. A shader discards what it reads from one.
  const bool has_room = lies_within(whole.offset + offset, kVectorBytes, whole.buffer->capacity);
  return {whole.buffer, has_room ? whole.offset + offset : 0, kVectorBytes};
}

struct Texel {
  VkFormat format = VK_FORMAT_UNDEFINED;
  uint64_t nbytes = 0;
};

// Every device has these formats for uniform texel buffers.
Texel texel_of(Binding binding) {
  if (binding == Binding::Texels) return {VK_FORMAT_R32G32B32A32_SFLOAT, 16};
  if (binding == Binding::HalfTexels) return {VK_FORMAT_R16G16B16A16_SFLOAT, 8};
  if (binding == Binding::WordTexels) return {VK_FORMAT_R32G32B32A32_UINT, 16};
  return {};
}

void check_limit(const Device& device, const schema::Dispatch& dispatch, Texel texel,
                 uint64_t nbytes) {
  const uint64_t limit = texel.nbytes ? device.property("maxTexelBufferElements") * texel.nbytes
                                      : device.property("maxStorageBufferRange");
  if (nbytes > limit) {
    throw BeyondDevice(concat(text(dispatch.label()), " has a tensor of ", nbytes, " bytes, and ",
                              device.description.name, " binds at most ", limit,
                              "; use smaller inputs"));
  }
}

}  // namespace

std::array<uint32_t, 2> fold_grid(uint64_t workgroups) {
  if (workgroups > INT32_MAX) fail(VKD_UNSUPPORTED, "a grid of ", workgroups, " is too large");
  const uint64_t rows = std::max<uint64_t>(1, (workgroups + kMaxAxis - 1) / kMaxAxis);
  return {static_cast<uint32_t>((workgroups + rows - 1) / rows), static_cast<uint32_t>(rows)};
}

void verify_dispatch(const schema::Dispatch& dispatch, const Scalars& scalars,
                     const Device& device) {
  for (const uint32_t scalar :
       {dispatch.workgroups(), dispatch.condition(), dispatch.repeats(), dispatch.cost()}) {
    scalars.verify(scalar);
  }
  uint64_t push_bytes = 0, storage = 0, texels = 0;
  for (const schema::Operand* operand : *dispatch.operands()) {
    expect(operand->space() <= schema::Space::MAX && operand->binding() <= Binding::MAX,
           "an operand is of an unknown kind");
    scalars.verify(operand->offset());
    scalars.verify(operand->nbytes());
    storage += operand->binding() == Binding::Storage;
    texels += texel_of(operand->binding()).nbytes != 0;
    if (operand->binding() == Binding::Address) {
      expect(device.has_addresses, "a target uses device addresses without asking for them");
      push_bytes += 8;
    }
  }
  for (const schema::Parameter* parameter : *dispatch.parameters()) {
    expect(parameter->encoding() <= Encoding::MAX, "a parameter is of an unknown kind");
    scalars.verify(parameter->scalar());
    push_bytes += 4;
  }
  expect(push_bytes <= kPushBytes, "a dispatch has too many parameters");
  // Vulkan guarantees 16 sampled images, which texel buffers count as.
  expect(storage <= device.property("maxPerStageDescriptorStorageBuffers") && texels <= 16,
         "a dispatch has too many operands");
}

uint64_t Launch::nbytes() const {
  uint64_t total = 0;
  for (const Access& access : accesses) total += access.span.nbytes;
  return total;
}

const schema::Operand* counterpart(const schema::Operand& operand, const schema::Dispatch& own) {
  for (const schema::Operand* each : *own.operands()) {
    if (each->role() == operand.role() && each->written() == operand.written()) return each;
  }
  return nullptr;
}

void resolve(const schema::Dispatch& dispatch, const schema::Dispatch& own,
             const Pipelines& pipelines, const Device& device, Scalars& scalars,
             const Locate& locate, std::vector<Launch>& launches) {
  const uint64_t repeats = scalars.size(dispatch.repeats());
  kLaunches.enforce(launches.size() + repeats);
  for (uint64_t repetition = 0; repetition < repeats; ++repetition) {
    scalars.set(0, Number::of(static_cast<int64_t>(repetition)));
    const uint64_t workgroups = scalars.size(dispatch.workgroups());
    if (workgroups == 0) continue;

    Launch& launch = launches.emplace_back();
    launch.label = own.label()->c_str();
    launch.own_shader = own.shader();
    launch.pipeline = &pipelines.of(dispatch);
    launch.grid = fold_grid(workgroups);
    launch.cost = scalars.get(dispatch.cost()).as_real();
    launch.share = launch.cost / kSubmissionCost;
    auto word = launch.push.begin();
    for (const schema::Operand* operand : *dispatch.operands()) {
      const schema::Operand& place = &dispatch == &own ? *operand : *counterpart(*operand, own);
      const Span span = window(place, locate(place), scalars);
      if (place.tap() != 0) launch.taps.push_back({place.tap(), span});
      launch.accesses.push_back({span, operand->written()});
      if (operand->binding() == Binding::Address) {
        const VkDeviceAddress address = span.buffer->address + span.offset;
        *word++ = static_cast<uint32_t>(address);
        *word++ = static_cast<uint32_t>(address >> 32);
      } else {
        const Texel texel = texel_of(operand->binding());
        check_limit(device, dispatch, texel, span.nbytes);
        launch.bound.push_back({span, texel.format});
      }
    }
    for (const schema::Parameter* parameter : *dispatch.parameters()) {
      *word++ = encode(scalars.get(parameter->scalar()), parameter->encoding());
    }
  }
}

}  // namespace vkd
