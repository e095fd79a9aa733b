/* The one assertion of the C tests. */

#ifndef SHUNT_TESTS_EXPECT_H
#define SHUNT_TESTS_EXPECT_H

#include <stdbool.h>
#include <stdio.h>

static int failures = 0;

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(bool holds, const char* text, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, text);
        ++failures;
    }
}

#endif
