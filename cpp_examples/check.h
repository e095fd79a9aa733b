/* How the C examples treat a call that fails. */

#ifndef CHECK_H
#define CHECK_H

#include <shunt.h>

#include <stdio.h>
#include <stdlib.h>

static inline void check(shunt_status status) {
    if (status != SHUNT_OK) {
        char cause[256];
        shunt_last_error(cause, sizeof cause);
        fprintf(stderr, "%s: %s\n", shunt_strerror(status), cause);
        exit(EXIT_FAILURE);
    }
}

#endif
