/* What the stand-in libraries share. Each switch is an environment variable; `cuda_rig/__init__.py` lists them. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700 };

/* Every stand-in function starts here. Returns nonzero once the context is poisoned. */
int rig_enter(const char *function);
#define ENTER(failure) \
    if (rig_enter(__func__)) return failure

double rig_number(const char *variable, double fallback);
void rig_sleep(double seconds);
uint32_t rig_random(void);
