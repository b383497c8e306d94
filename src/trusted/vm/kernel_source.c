#include "trusted/vm/kernel_source.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "common/boot_image/bzimage.h"
#include "common/protocol/vm.h"

#include <fnmatch.h>

#define SHIPPED_KERNEL "kernel.deb"
#define SYSTEM_MODULES "/lib/modules"

int fail_for_want_of_kernel(void)
{
    AUTO_FREE char *directory = path_parent(own_program());
    AUTO_FREE char *fetcher = shipped_file("fetch-kernel");
    AUTO_BUF struct buf command = {0};
    buf_puts(&command, access(directory, W_OK) == 0 ? "" : "sudo ");
    text_add_shell_word(&command, fetcher);
    buf_putc(&command, ' ');
    text_add_shell_word(&command, directory);
    return fail_remedy(
        "Set " KERNEL_VARIABLE " to a kernel package, such as Debian's linux-image-VERSION-amd64,\n"
        "or to a vmlinuz whose modules are installed. Or leave it unset, and fetch one from apt's\n"
        "sources: %s",
        command.data);
}

static void add(struct kernel_sources *sources, const char *path, const char *modules)
{
    *APPEND(sources->items, sources->count) =
        (struct kernel_source){xstrdup(path), modules ? xstrdup(modules) : NULL};
}

/* Finds a kernel's modules. Those in the tree that it was unpacked into come before the system's. */
static char *find_modules(const char *image, const char *release)
{
    static const char *const beside[] = {"../lib/modules", "../usr/lib/modules"};
    AUTO_FREE char *parent = path_parent(image);
    FOR_EACH (place, beside) {
        AUTO_FREE char *path = xformat("%s/%s/%s", parent, *place, release);
        if (access(path, R_OK) == 0)
            return TAKE(path);
    }
    AUTO_FREE char *path = path_join(SYSTEM_MODULES, release);
    return access(path, R_OK) == 0 ? TAKE(path) : NULL;
}

static bool read_release(const char *path, struct release *release)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_FREE char *setup = xrealloc(NULL, BZIMAGE_MAX_SETUP);
    ssize_t got = fd < 0 ? -1 : pread(fd, setup, BZIMAGE_MAX_SETUP, 0);
    const char *named = after_prefix(path_name(path), "vmlinuz-"); /* an Image for arm64 has no such header */
    return (got > 0 && bzimage_release(setup, (size_t)got, release)) ||
           (got > 0 && IS_ARM64 && named && release_parse(named, strlen(named), release));
}

static int add_named(struct kernel_sources *sources, const char *name)
{
    AUTO_FREE char *path = realpath(name, NULL);
    AUTO_FREE char *modules = NULL;
    struct release release;
    if (!path || access(path, R_OK) < 0)
        return fail_errno("cannot read %s, which " KERNEL_VARIABLE " names", name);
    if (!has_suffix(path, ".deb") && read_release(path, &release) &&
        !(modules = find_modules(path, release.text)))
        return fail("the kernel %s has no modules in " SYSTEM_MODULES "/%s, or in ../lib/modules beside it",
                    path, release.text);
    add(sources, path, modules);
    return 0;
}

/* Adds DIRECTORY/NAME/INNER where the name matches. glob() would need shared libraries, to expand "~". */
static void add_matches(struct strv *paths, const char *directory, const char *pattern, const char *inner)
{
    AUTO_CLOSE int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_STRV struct strv names = {0};
    if (dir < 0 || list_names(dir, &names) < 0)
        return;
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *entry = path_join(directory, *name);
        AUTO_FREE char *path = path_join(entry, inner);
        if (fnmatch(pattern, *name, 0) == 0 && access(path, R_OK) == 0)
            strv_add(paths, path);
    }
}

/* The part of a path that starts with the release. */
static const char *from_release(const char *path)
{
    return path + strcspn(path, "0123456789");
}

static int newest_first(const void *a, const void *b)
{
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    return strverscmp(from_release(second), from_release(first)) ?: strcmp(first, second);
}

static void sort(struct strv *paths)
{
    if (paths->count)
        qsort(paths->items, paths->count, sizeof *paths->items, newest_first);
}

static void add_installed(struct kernel_sources *sources)
{
    AUTO_STRV struct strv paths = {0};
    add_matches(&paths, "/boot", "vmlinuz-[0-9]*", "");
    add_matches(&paths, SYSTEM_MODULES, "[0-9]*", "vmlinuz");
    sort(&paths);
    STRV_FOR_EACH (path, &paths) {
        const char *release = from_release(*path);
        AUTO_FREE char *modules = xformat(SYSTEM_MODULES "/%.*s", (int)strcspn(release, "/"), release);
        if (access(modules, R_OK) == 0)
            add(sources, *path, modules);
    }
}

static void add_downloaded(struct kernel_sources *sources)
{
    AUTO_STRV struct strv paths = {0};
    add_matches(&paths, "/var/cache/apt/archives",
                IS_ARM64 ? "linux-image-[0-9]*_arm64.deb" : "linux-image-[0-9]*_amd64.deb", "");
    sort(&paths);
    STRV_FOR_EACH (path, &paths)
        if (!strstr(*path, "-dbg"))
            add(sources, *path, NULL);
}

int kernel_sources_find(struct kernel_sources *sources)
{
    const char *named = env_value(KERNEL_VARIABLE);
    if (named)
        return add_named(sources, named) < 0 ? fail_for_want_of_kernel() : 0;
    AUTO_FREE char *shipped = shipped_file(SHIPPED_KERNEL);
    if (access(shipped, R_OK) == 0) {
        add(sources, shipped, NULL);
        return 0;
    }
    add_installed(sources);
    add_downloaded(sources);
    if (sources->count)
        return 0;
    fail("a VM needs a kernel, and there is none at %s, nor a readable one in /boot or in apt's cache",
         shipped);
    return fail_for_want_of_kernel();
}

void kernel_sources_free(struct kernel_sources *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        free(sources->items[i].path);
        free(sources->items[i].modules);
    }
    free(sources->items);
    *sources = (struct kernel_sources){0};
}
