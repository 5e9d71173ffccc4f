/* What Debian's static glslang and libstdc++ take from a newer glibc than a manylinux wheel has. */
#define _DEFAULT_SOURCE
#include <stdlib.h>
#include <unistd.h>

/* 0 is always safe: it only makes reference counts atomic. */
char __libc_single_threaded = 0;

/* These differ from the older ones only in taking the prefix 0b, which no shader has. */
long __isoc23_strtol(const char* text, char** end, int base) { return strtol(text, end, base); }
long long __isoc23_strtoll(const char* text, char** end, int base) {
  return strtoll(text, end, base);
}
unsigned long __isoc23_strtoul(const char* text, char** end, int base) {
  return strtoul(text, end, base);
}
unsigned long long __isoc23_strtoull(const char* text, char** end, int base) {
  return strtoull(text, end, base);
}
