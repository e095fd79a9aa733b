/* Makes the C compiler say, in a message, which Rust target matches it with its flags. */

#if defined(__linux__)
#include <limits.h> /* Defines __GLIBC__. */
#endif

#if defined(__aarch64__) && defined(__LP64__) && !defined(__AARCH64EB__)
#define ARCH "aarch64"
#elif defined(__x86_64__) && defined(__LP64__)
#define ARCH "x86_64"
#elif defined(__i386__)
#define ARCH "i686"
#elif defined(__ARMEL__) && __ARM_ARCH >= 7
#define ARCH "armv7"
#elif defined(__riscv) && __riscv_xlen == 64
#define ARCH "riscv64gc"
#endif

#if defined(__ARM_PCS_VFP)
#define ABI "eabihf"
#elif defined(__ARMEL__)
#define ABI "eabi"
#else
#define ABI ""
#endif

#if defined(__APPLE__) && defined(__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__)
#define SYSTEM "apple-darwin"
#elif defined(__GLIBC__) && defined(__linux__) && !defined(__UCLIBC__)
#define SYSTEM "unknown-linux-gnu" ABI
#elif defined(__linux__) && !defined(__ANDROID__) && !defined(__UCLIBC__)
#define SYSTEM "unknown-linux-musl" ABI
#endif

#if defined(ARCH) && defined(SYSTEM)
#pragma message "shunt-target=" ARCH "-" SYSTEM
#endif

int main(void) { return 0; }
