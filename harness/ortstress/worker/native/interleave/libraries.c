/* Whose code an address is. A library is known by what it defines: a user's may be called anything. */
#include "interleave.h"

#include <sys/auxv.h>

enum { MOST_OBJECTS = 512 };
enum Owner { ORT = 1, CPP_RUNTIME = 2 };

/* What was loaded before any session. */
static struct Object {
    const char *name;
    uintptr_t base, start, end;
    int owners;
} objects[MOST_OBJECTS];
static int object_count;
/* These are asked for at every event. */
static struct Object python, loader, libc;
static int (*gil_check)(void);

static bool has(const struct Object *object, uintptr_t code) { return code >= object->start && code < object->end; }

static bool is_owned_by(enum Owner owner, uintptr_t code) {
    for (int at = 0; at < object_count; at++)
        if (has(&objects[at], code)) return objects[at].owners & owner;
    return false;
}

bool has_started(void) { return gil_check; }
bool holds_gil(void) { return gil_check(); }
bool in_libc(uintptr_t code) { return has(&libc, code); }
bool in_python(uintptr_t code) { return has(&python, code); }
bool in_loader(uintptr_t code) { return has(&loader, code); }
bool in_ort(uintptr_t code) { return is_owned_by(ORT, code); }
bool in_cpp_runtime(uintptr_t code) { return is_owned_by(CPP_RUNTIME, code); }

static int note_object(struct dl_phdr_info *loaded, size_t size, void *unused) {
    struct Object object = {.name = loaded->dlpi_name, .base = loaded->dlpi_addr, .start = UINTPTR_MAX};
    for (const Elf64_Phdr *part = loaded->dlpi_phdr; part < loaded->dlpi_phdr + loaded->dlpi_phnum; part++) {
        uintptr_t start = loaded->dlpi_addr + part->p_vaddr;
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
        if (start < object.start) object.start = start;
        if (start + part->p_memsz > object.end) object.end = start + part->p_memsz;
    }
    objects[object_count++] = object;
    return object_count == MOST_OBJECTS;
}

/* A handle also finds the symbols of the libraries that its own depends on. */
static bool defines(const struct Object *object, const char *function) {
    void *handle = dlopen(*object->name ? object->name : NULL, RTLD_LAZY | RTLD_NOLOAD);
    bool found = handle && has(object, (uintptr_t)dlsym(handle, function));
    if (handle) dlclose(handle);
    return found;
}

void find_libraries(void) {
    if (object_count) return;
    dl_iterate_phdr(note_object, NULL);
    for (struct Object *one = objects; one < objects + object_count; one++) {
        if (defines(one, "PyInit_onnxruntime_pybind11_state") || defines(one, "OrtGetApiBase")) one->owners |= ORT;
        if (defines(one, "_ZnwmSt11align_val_t")) one->owners |= CPP_RUNTIME;
        if (has(one, (uintptr_t)dlsym(RTLD_DEFAULT, "PyGILState_Check"))) python = *one;
        if (one->base == getauxval(AT_BASE)) loader = *one;
        if (has(one, (uintptr_t)dlsym(RTLD_DEFAULT, "gnu_get_libc_version"))) libc = *one;
    }
    gil_check = dlsym(RTLD_DEFAULT, "PyGILState_Check");
}

/* It is Python's, numpy's or the system's, but not the C library, whose `strtok` and `localtime` keep state for callers.
 * The first two load some of their modules late. */
bool is_foreign(const char *path, uintptr_t base) {
    for (int at = 0; at < object_count; at++)
        if (objects[at].base == base) return !(objects[at].owners & ORT) && base != libc.base;
    return strstr(path, ".cpython-") && (strstr(path, "/lib-dynload/") || strstr(path, "/numpy/"));
}
