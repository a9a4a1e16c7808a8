/* The device's own memory. It is apart from malloc's, whose pages the interleaving detector watches. Not thread-safe. */
#pragma once
#include <stddef.h>
#include <string.h>

/* Zeroed. */
void *pool_take(size_t bytes);
void pool_return(void *block);
/* At least `bytes` long, with what `block` held. It may be NULL. */
void *pool_grow(void *block, size_t bytes);

#define LIST(type)    \
    struct {          \
        type *items;  \
        size_t count; \
    }
#define EACH(item, list) for (__typeof__(*(list).items) *item = (list).items; item != (list).items + (list).count; item++)
#define PUSH(list, ...)                                                                    \
    ({                                                                                     \
        (list).items = pool_grow((list).items, ((list).count + 1) * sizeof *(list).items); \
        (list).items[(list).count] = (__VA_ARGS__);                                        \
        &(list).items[(list).count++];                                                     \
    })
#define KEEP_IF(item, list, condition)                              \
    do {                                                            \
        size_t kept = 0;                                            \
        EACH(item, list) if (condition) (list).items[kept++] = *item; \
        (list).count = kept;                                        \
    } while (0)
