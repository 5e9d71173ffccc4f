// Preloaded, this leaves unreadable memory behind each mapping of a file, which is what
// lavapipe 26 allocates. A shader that reads beyond an allocation then crashes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/types.h>

typedef void* Map(void*, size_t, int, int, int, off64_t);

void* mmap64(void* at, size_t nbytes, int access, int flags, int file, off64_t offset) {
  Map* map = (Map*)dlsym(RTLD_NEXT, "mmap64");
  if (!at && (flags & MAP_SHARED) && file >= 0) {
    at = map(0, nbytes + (1 << 20), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    flags |= MAP_FIXED;
  }
  return map(at, nbytes, access, flags, file, offset);
}

void* mmap(void* at, size_t nbytes, int access, int flags, int file, off_t offset) {
  return mmap64(at, nbytes, access, flags, file, offset);
}
