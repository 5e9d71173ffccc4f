// Stands in for the kernel's i915 inside one process, since Debian ships no drm-shim for Intel.
// INTEL_PCI_ID names the chip, in hexadecimal. The device is a sparse file in memory, in which each
// buffer has a GiB of its own. Nothing is executed.
#define _GNU_SOURCE
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

enum { kBufferShift = 30, kSubslices = 6, kUnitsPerSubslice = 16 };

static char path[32];
static char* nodes[DRM_NODE_MAX] = {path, path, path};
static drmPciBusInfo bus;
static drmPciDeviceInfo chip = {.vendor_id = 0x8086};
static drmDevice gpu = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {.pci = &bus}, {.pci = &chip}};
static _Atomic unsigned handles;

__attribute__((constructor)) static void open_device(void) {
  const int file = memfd_create("i915", 0);
  if (ftruncate(file, 1l << 50) != 0) abort();
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  chip.device_id = (uint16_t)strtol(getenv("INTEL_PCI_ID"), NULL, 16);
}

int drmGetDevices2(uint32_t flags, drmDevicePtr* all, int most) {
  if (all) *all = &gpu;
  return 1;
}

int drmGetDevice2(int file, uint32_t flags, drmDevicePtr* one) {
  *one = &gpu;
  return 0;
}

void drmFreeDevices(drmDevicePtr* all, int count) {}
void drmFreeDevice(drmDevicePtr* one) {}

static void tell_version(struct drm_version* version) {
  if (version->name) {
    memcpy(version->name, "i915", 4);
    *version->date = *version->desc = '-';
  }
  version->name_len = 4;
  version->date_len = version->desc_len = 1;
}

// Only the topology is known: one slice, whose masks of subslices and of units follow its own.
static void answer_query(struct drm_i915_query_item* item) {
  enum { kMaskBytes = 2 + kSubslices * kUnitsPerSubslice / 8 };
  struct drm_i915_query_topology_info* const topology = (void*)item->data_ptr;
  if (item->query_id != DRM_I915_QUERY_TOPOLOGY_INFO) {
    item->length = -EINVAL;
    return;
  }
  if (item->length != 0) {
    *topology =
        (struct drm_i915_query_topology_info){0, 1, kSubslices, kUnitsPerSubslice, 1, 1, 2, 2};
    memset(topology->data, 0xFF, kMaskBytes);
    topology->data[0] = 1;
    topology->data[1] = (1 << kSubslices) - 1;
  }
  item->length = sizeof *topology + kMaskBytes;
}

static void map_buffer(int file, struct drm_i915_gem_mmap* map) {
  const off_t offset = ((off_t)map->handle << kBufferShift) + (off_t)map->offset;
  map->addr_ptr =
      (uintptr_t)mmap(NULL, map->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
}

int ioctl(int file, unsigned long request, ...) {
  va_list list;
  va_start(list, request);
  void* const data = va_arg(list, void*);
  va_end(list);
  if (_IOC_TYPE(request) != DRM_IOCTL_BASE) return (int)syscall(SYS_ioctl, file, request, data);
  switch ((unsigned)request) {
    case DRM_IOCTL_VERSION:
      tell_version(data);
      break;
    case DRM_IOCTL_GET_CAP:
      ((struct drm_get_cap*)data)->value = 1;
      break;
    case DRM_IOCTL_I915_GETPARAM:  // high enough for every version that the driver asks for
      *((drm_i915_getparam_t*)data)->value = 4;
      break;
    case DRM_IOCTL_SYNCOBJ_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
      *(unsigned*)data = ++handles;
      break;
    case DRM_IOCTL_I915_GEM_CREATE:
    case DRM_IOCTL_I915_GEM_CREATE_EXT:
      ((struct drm_i915_gem_create*)data)->handle = ++handles;
      break;
    case DRM_IOCTL_I915_GEM_USERPTR:
      ((struct drm_i915_gem_userptr*)data)->handle = ++handles;
      break;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET: {
      struct drm_i915_gem_mmap_offset* const map = data;
      map->offset = (__u64)map->handle << kBufferShift;
      break;
    }
    case DRM_IOCTL_I915_GEM_MMAP:
      map_buffer(file, data);
      break;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:  // the size of the address space
      ((struct drm_i915_gem_context_param*)data)->value = 1ull << 48;
      break;
    case DRM_IOCTL_I915_QUERY:
      answer_query((void*)((struct drm_i915_query*)data)->items_ptr);
      break;
  }
  return 0;
}
