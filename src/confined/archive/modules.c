#include "confined/archive/modules.h"

#include "common/base/path.h"
#include "common/boot_image/elf.h"
#include "confined/archive/entry_path.h"
#include "confined/archive/stream.h"

enum {
    MAX_MODULE = 128 << 20
};

enum need {
    ALWAYS,
    IF_PRESENT,
    FOR_SHARING,
};

static const struct {
    const char *name;
    enum need need;
} wanted[] = {
    {"virtio_mmio", ALWAYS},
    {"virtio_blk", ALWAYS},
    {"virtio_console", ALWAYS},
    /* The file systems ask for this only as they run. Kernels that have no such module do without it. */
    {"crc32c_generic", IF_PRESENT},
    {"erofs", ALWAYS},
    {"ext4", ALWAYS},
    {"overlay", ALWAYS},
    {"vmw_vsock_virtio_transport", IF_PRESENT}, /* for Firecracker */
    {"9p", FOR_SHARING},
    {"9pnet_virtio", FOR_SHARING},
};

/*
 * A package is read only once, before the dependencies are known, so everything in these directories is kept
 * in memory. That is an eighth of the whole.
 */
static const char *const directories[] = {
    MODULES_BUILT_IN,      "kernel/arch",        "kernel/crypto",         "kernel/drivers/block",
    "kernel/drivers/char", "kernel/drivers/dax", "kernel/drivers/virtio", "kernel/fs",
    "kernel/lib",          "kernel/net/9p",      "kernel/net/vmw_vsock",
};

bool modules_may_need(const char *path)
{
    FOR_EACH (directory, directories)
        if (path_below(path, *directory) || path_below(*directory, path))
            return true;
    return false;
}

/* To the kernel, '-' and '_' in a name are the same. */
static char *canonical(const char *name, size_t length)
{
    char *copy = xstrndup(name, length);
    for (char *dash = strchr(copy, '-'); dash; dash = strchr(dash, '-'))
        *dash = '_';
    return copy;
}

/* NULL if the file is no module. */
static char *name_of(const char *path)
{
    static const char *const suffixes[] = {".ko", ".ko.xz", ".ko.zst", ".ko.gz"};
    const char *file = path_name(path);
    FOR_EACH (suffix, suffixes)
        if (has_suffix(file, *suffix))
            return canonical(file, strlen(file) - strlen(*suffix));
    return NULL;
}

void modules_add(struct modules *modules, const char *path, struct buf *contents)
{
    char *name = name_of(path);
    if (name) {
        *APPEND(modules->items, modules->count) = (struct module){name, *contents};
        *contents = (struct buf){0};
    } else if (streq(path, MODULES_BUILT_IN)) {
        AUTO_STRV struct strv lines = {0};
        strv_split(&lines, buf_text(contents), "\n");
        STRV_FOR_EACH (line, &lines) {
            name = name_of(*line);
            if (name)
                strv_take(&modules->built_in, name);
        }
    }
}

void modules_free(struct modules *modules)
{
    for (size_t i = 0; i < modules->count; i++) {
        free(modules->items[i].name);
        buf_free(&modules->items[i].file);
    }
    free(modules->items);
    strv_free(&modules->built_in);
    *modules = (struct modules){0};
}

char *module_info(const char *elf, size_t size, const char *key)
{
    size_t length = 0;
    const char *facts = elf_section(elf, size, ".modinfo", &length);
    while (facts) {
        const char *end = memchr(facts, '\0', length);
        if (!end)
            break;
        const char *rest = after_prefix(facts, key);
        if (rest && *rest == '=')
            return xstrdup(rest + 1);
        length -= (size_t)(end + 1 - facts);
        facts = end + 1;
    }
    return NULL;
}

static const struct module *find(const struct modules *modules, const char *name)
{
    for (size_t i = 0; i < modules->count; i++)
        if (streq(modules->items[i].name, name))
            return &modules->items[i];
    return NULL;
}

struct ordering {
    const struct modules *modules;
    const char *release;
    int dir;
    struct strv begun, written;
};

static int expand(const struct module *module, const char *release, struct buf *elf)
{
    if (expand_bytes(module->file.data, module->file.length, elf, MAX_MODULE) < 0)
        return fail_context("its module %s", shown(module->name).text);
    AUTO_FREE char *magic = module_info(elf->data, elf->length, "vermagic");
    if (!magic)
        return fail("its module %s is damaged", shown(module->name).text);
    magic[strcspn(magic, " ")] = '\0';
    if (!streq(magic, release))
        return fail("its module %s is for Linux %s, not %s", shown(module->name).text, shown(magic).text,
                    release);
    return 0;
}

static int write_module(struct ordering *order, const char *name)
{
    if (strv_contains(&order->written, name) || strv_contains(&order->modules->built_in, name))
        return 0;
    const struct module *module = find(order->modules, name);
    if (!module)
        return fail("it lacks the module %s", shown(name).text);
    if (strv_contains(&order->begun, name))
        return fail("its module %s depends on itself", shown(name).text);
    if (order->begun.count == ARCHIVE_MAX_MODULES)
        return fail("it needs more than %d modules", ARCHIVE_MAX_MODULES);
    strv_add(&order->begun, name);

    AUTO_BUF struct buf elf = {0};
    if (expand(module, order->release, &elf) < 0)
        return -1;
    AUTO_FREE char *depends = module_info(elf.data, elf.length, "depends");
    AUTO_STRV struct strv others = {0};
    strv_split(&others, depends ?: "", ",");
    STRV_FOR_EACH (other, &others) {
        AUTO_FREE char *other_name = canonical(*other, strlen(*other));
        if (write_module(order, other_name) < 0)
            return -1;
    }
    AUTO_FREE char *file = xformat("%02zu-%s.ko", order->written.count, name);
    if (write_new_file(order->dir, file, &elf) < 0)
        return fail_errno("cannot write its module %s", shown(name).text);
    strv_add(&order->written, name);
    return 0;
}

static bool has(const struct modules *modules, const char *name)
{
    return find(modules, name) || strv_contains(&modules->built_in, name);
}

int modules_write(const struct modules *modules, const char *release, int dir, bool *can_share)
{
    *can_share = true;
    FOR_EACH (one, wanted)
        if (one->need == FOR_SHARING && !has(modules, one->name))
            *can_share = false;
    struct ordering order = {.modules = modules, .release = release, .dir = dir};
    int result = 0;
    FOR_EACH (one, wanted) {
        bool is_taken =
            one->need == ALWAYS || (one->need == IF_PRESENT ? has(modules, one->name) : *can_share);
        if (is_taken && result == 0)
            result = write_module(&order, one->name);
    }
    strv_free(&order.begun);
    strv_free(&order.written);
    return result;
}
