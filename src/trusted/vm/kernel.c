/*
 * The cache has two kinds of entry. "parts-KEY" is what was unpacked from one source, which takes seconds.
 * "boot-KEY" is what a guest starts from: a link to the chosen kernel, and the initramfs. Its key covers
 * every source that was on offer and the guest's program, so it is found without opening any of them.
 */
#include "trusted/vm/kernel.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/protocol/archive.h"
#include "trusted/helpers/archive.h"
#include "trusted/vm/cache_dir.h"
#include "trusted/vm/initramfs.h"
#include "trusted/vm/kernel_source.h"

#include <stdio.h>

#define CACHE_DIR "kernels"
#define FORMAT "2" /* changes with what an entry holds, the choice of modules included */
#define MODULES_PART "modules.cpio"
#define UNPACKED "unpacked"

static int add_identity(struct buf *key, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno("cannot find %s", path);
    buf_printf(key, "%ju %jd %jd.%ld %jd.%ld\n", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
               (intmax_t)status.st_mtime, status.st_mtim.tv_nsec, (intmax_t)status.st_ctime,
               status.st_ctim.tv_nsec);
    return 0;
}

/* Installing modules runs depmod, which changes their directory. */
static int add_source(struct buf *key, const struct kernel_source *source)
{
    if (add_identity(key, source->path) < 0)
        return -1;
    return source->modules ? add_identity(key, source->modules) : 0;
}

static char *entry_name(const char *kind, struct buf *key)
{
    buf_puts(key, FORMAT);
    return xformat("%s-%.32s", kind, digest_of(key->data, key->length).text + strlen(DIGEST_PREFIX));
}

static char *boot_name(const struct kernel_sources *sources)
{
    AUTO_BUF struct buf key = {0};
    AUTO_FREE char *program = shipped_file(GUEST_PROGRAM);
    if (add_identity(&key, program) < 0) {
        fail_remedy("Build or install cordon again.");
        return NULL;
    }
    for (size_t i = 0; i < sources->count; i++) {
        buf_puts(&key, sources->items[i].path);
        if (add_source(&key, &sources->items[i]) < 0)
            return NULL;
    }
    return entry_name("boot", &key);
}

static int run_helper(const struct kernel_source *source, int into, json_t *facts)
{
    struct stat status;
    AUTO_CLOSE int file = open(source->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0)
        return fail_errno("cannot open it");
    if (!S_ISREG(status.st_mode))
        return fail("it is not a regular file");
    AUTO_CLOSE int modules = source->modules ? open(source->modules, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (source->modules && modules < 0)
        return fail_errno("cannot open %s", source->modules);
    say("unpacking the kernel %s, which is needed only once", source->path);
    return archive_unpack_kernel(into, file, modules, facts);
}

/* The helper gets a directory of its own, from which only what is expected is taken. */
static int unpack(const struct kernel_source *source, int draft, json_t *facts)
{
    AUTO_CLOSE int unpacked = make_beneath(draft, UNPACKED, 0700);
    if (unpacked < 0)
        return fail_errno("cannot make a directory in the cache");
    if (run_helper(source, unpacked, facts) < 0)
        return -1;
    struct stat status;
    AUTO_CLOSE int modules = open_directory(unpacked, ARCHIVE_KERNEL_MODULES);
    AUTO_CLOSE int image = open_regular(unpacked, ARCHIVE_KERNEL_IMAGE, &status);
    if (modules < 0 || image < 0 || (uint64_t)status.st_size > ARCHIVE_MAX_KERNEL)
        return fail(ARCHIVE_PROGRAM " left no proper kernel");
    struct digest digest;
    if (digest_of_file(image, &digest) < 0)
        return fail_errno("cannot read the kernel");
    json_set_text(facts, "image", digest.text);
    AUTO_BUF struct buf part = {0};
    if (initramfs_add_modules(&part, modules) < 0)
        return -1;
    if (fchown(image, geteuid(), getegid()) < 0 ||
        create_file(draft, MODULES_PART, 0644, part.data, part.length) < 0 ||
        renameat(unpacked, ARCHIVE_KERNEL_IMAGE, draft, KERNEL_IMAGE) < 0 || remove_tree(draft, UNPACKED) < 0)
        return fail_errno("cannot write to the cache");
    return 0;
}

static json_t *get_parts(int cache_dir, const struct kernel_source *source)
{
    AUTO_BUF struct buf key = {0};
    if (add_source(&key, source) < 0)
        return NULL;
    AUTO_FREE char *name = entry_name("parts", &key);
    json_auto_t *facts = cache_dir_renew(cache_dir, name);
    if (!facts) {
        facts = json_object();
        AUTO_CLOSE int draft = cache_dir_draft(cache_dir);
        if (draft < 0 || unpack(source, draft, facts) < 0 || cache_dir_commit(cache_dir, name, facts) < 0)
            return NULL;
    }
    json_set_text(facts, "parts", name);
    json_set_bytes(facts, "source", source->path);
    return TAKE(facts);
}

/* The first that can share directories, or else the first that is usable, or else the first error. */
static json_t *choose_parts(int cache_dir, const struct kernel_sources *sources)
{
    json_auto_t *usable = NULL;
    struct error first = {0};
    for (size_t i = 0; i < sources->count; i++) {
        json_auto_t *facts = get_parts(cache_dir, &sources->items[i]);
        if (json_is_true(json_object_get(facts, "can_share")))
            return TAKE(facts);
        if (!facts) {
            fail_context("cannot use the kernel %s", sources->items[i].path);
            /* A full disk must not decide which kernel is used from now on. */
            if (last_error()->code == ENOSPC || last_error()->code == EDQUOT)
                return NULL;
            first = *first.message ? first : *last_error();
        }
        usable = usable ?: TAKE(facts);
    }
    if (!usable) {
        error_restore(&first);
        fail_for_want_of_kernel();
    }
    return TAKE(usable);
}

static int assemble(int cache_dir, const char *name, json_t *facts)
{
    AUTO_CLOSE int parts = open_directory(cache_dir, json_get_text_or_empty(facts, "parts"));
    AUTO_BUF struct buf initramfs = {0};
    if (parts < 0 || read_file(parts, MODULES_PART, &initramfs, INITRAMFS_MAX_BYTES) < 0)
        return fail_errno("cannot read the cached modules");
    AUTO_CLOSE int draft = cache_dir_draft(cache_dir);
    if (draft < 0 || initramfs_finish(&initramfs) < 0)
        return -1;
    if (linkat(parts, KERNEL_IMAGE, draft, KERNEL_IMAGE, 0) < 0 ||
        create_file(draft, KERNEL_INITRAMFS, 0644, initramfs.data, initramfs.length) < 0)
        return fail_errno("cannot write to the cache");
    json_set_text(facts, "initramfs", digest_of(initramfs.data, initramfs.length).text);
    return cache_dir_commit(cache_dir, name, facts);
}

static json_t *renew_or_make(const char *path, const char *name, const struct kernel_sources *sources)
{
    AUTO_CLOSE int cache_dir = cache_dir_lock(path);
    if (cache_dir < 0)
        return NULL;
    json_t *facts = cache_dir_renew(cache_dir, name);
    if (facts) {
        json_decref(cache_dir_renew(cache_dir, json_get_text_or_empty(facts, "parts")));
    } else {
        facts = choose_parts(cache_dir, sources);
        if (facts && assemble(cache_dir, name, facts) < 0)
            json_decref(TAKE(facts));
    }
    cache_dir_sweep(cache_dir);
    return facts;
}

int guest_kernel_get(struct guest_kernel *kernel, const char *cache)
{
    AUTO_KERNEL_SOURCES struct kernel_sources sources = {0};
    AUTO_FREE char *name = kernel_sources_find(&sources) < 0 ? NULL : boot_name(&sources);
    if (!name)
        return -1;
    AUTO_FREE char *cache_dir = path_join(cache, CACHE_DIR);
    AUTO_KERNEL struct guest_kernel found = {.directory = path_join(cache_dir, name)};
    json_auto_t *facts =
        cache_dir_peek(AT_FDCWD, found.directory) ?: renew_or_make(cache_dir, name, &sources);
    if (!facts)
        return -1;
    found.release = json_get_bytes(facts, "release");
    found.source = json_get_bytes(facts, "source");
    found.can_share = json_is_true(json_object_get(facts, "can_share"));
    if (!found.release || !found.source || !digest_parse(json_get_text(facts, "image"), &found.image) ||
        !digest_parse(json_get_text(facts, "initramfs"), &found.initramfs)) {
        fail("the cached kernel is damaged");
        return fail_remedy("Remove %s.", cache_dir);
    }
    *kernel = found;
    found = (struct guest_kernel){0};
    return 0;
}

void guest_kernel_free(struct guest_kernel *kernel)
{
    free(kernel->directory);
    free(kernel->release);
    free(kernel->source);
    *kernel = (struct guest_kernel){0};
}
