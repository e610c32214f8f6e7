// Included before everything by the libcxx stage of .ci/run. As on macOS, it makes int64_t a long long, and so another
// type than ptrdiff_t, which a template such as std::min must not be left to deduce from both.
#pragma once

#define PAIRGRAD_PORTABLE

// In place of these two headers of glibc's
#define _BITS_STDINT_INTN_H   // NOLINT
#define _BITS_STDINT_UINTN_H  // NOLINT
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
