#include "confined/archive/kernel.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/boot_image/bzimage.h"
#include "confined/archive/entry_path.h"
#include "confined/archive/modules.h"
#include "confined/archive/stream.h"

#define MAX_KEPT ((size_t)768 << 20)
#define MAX_SKIPPED (INT64_C(8) << 30)

enum {
    MAX_FILES = 100000
};

struct parts {
    struct buf image;
    struct modules modules;
    size_t kept, files;
};

static void parts_free(struct parts *parts)
{
    buf_free(&parts->image);
    modules_free(&parts->modules);
}

static int count_file(struct parts *parts)
{
    parts->files++;
    return parts->files > MAX_FILES ? fail("it has more than %d files", MAX_FILES) : 0;
}

static int read_directory(struct parts *parts, int top, const char *path)
{
    AUTO_CLOSE int dir = open_beneath(top, path, O_RDONLY | O_DIRECTORY);
    AUTO_LISTING struct listing listing = {0};
    if (dir < 0 || listing_read(&listing, dir) < 0)
        return fail_errno("cannot list its modules in '%s'", shown(path).text);
    for (const struct dirent64 *entry = listing_next(&listing); entry; entry = listing_next(&listing)) {
        AUTO_FREE char *inner = path_join(path, entry->d_name);
        if (!modules_may_need(inner))
            continue;
        if (count_file(parts) < 0 || (entry->d_type == DT_DIR && read_directory(parts, top, inner) < 0))
            return -1;
        if (entry->d_type != DT_REG)
            continue;
        AUTO_BUF struct buf contents = {0};
        AUTO_CLOSE int fd = open_beneath(dir, entry->d_name, O_RDONLY);
        if (fd < 0 || read_all(fd, &contents, MAX_KEPT - parts->kept) < 0)
            return fail_errno("cannot read %s", shown(inner).text);
        parts->kept += contents.length;
        modules_add(&parts->modules, inner, &contents);
    }
    return 0;
}

static int read_installed(struct parts *parts, int image, int modules)
{
    if (read_all(image, &parts->image, ARCHIVE_MAX_KERNEL) < 0)
        return fail_errno("cannot read it");
    return read_directory(parts, modules, "");
}

static int read_member(struct parts *parts, struct archive *reader, const char *path)
{
    const char *release = after_prefix(after_prefix(path, "usr/") ?: path, "lib/modules/");
    const char *slash = release ? strchr(release, '/') : NULL;
    bool is_image = after_prefix(path, "boot/vmlinuz-") || (slash && after_prefix(slash, "/vmlinuz"));
    if (is_image)
        return parts->image.length ? 0 : reader_contents(reader, &parts->image, ARCHIVE_MAX_KERNEL);
    if (!slash || !modules_may_need(slash + 1))
        return 0;
    AUTO_BUF struct buf contents = {0};
    if (reader_contents(reader, &contents, MAX_KEPT - parts->kept) < 0)
        return -1;
    parts->kept += contents.length;
    modules_add(&parts->modules, slash + 1, &contents);
    return 0;
}

static int read_data(struct parts *parts, struct archive *package)
{
    AUTO_READER struct archive *reader = reader_of_entry(package);
    if (!reader)
        return -1;
    struct archive_entry *entry;
    for (int more = reader_next(reader, &entry); more; more = reader_next(reader, &entry)) {
        AUTO_FREE char *path = more < 0 ? NULL : name_normalise(archive_entry_pathname(entry));
        if (!path || count_file(parts) < 0)
            return -1;
        if (archive_entry_size(entry) > MAX_SKIPPED - archive_filter_bytes(reader, 0))
            return fail("it expands too far");
        if (archive_entry_filetype(entry) == AE_IFREG && read_member(parts, reader, path) < 0)
            return fail_context("entry %s", shown(path).text);
    }
    return parts->image.length ? 0 : fail("the package has no kernel in it");
}

static int read_package(struct parts *parts, int file)
{
    AUTO_READER struct archive *package = must_exist(archive_read_new());
    archive_read_support_format_ar(package);
    if (archive_read_open_fd(package, file, 65536) != ARCHIVE_OK)
        return fail("it is neither a Debian package nor a kernel for this machine");
    struct archive_entry *entry;
    for (int more = reader_next(package, &entry); more; more = reader_next(package, &entry)) {
        if (more < 0)
            return -1;
        if (after_prefix(archive_entry_pathname(entry), "data.tar"))
            return read_data(parts, package);
    }
    return fail("the package has no files");
}

#ifdef __aarch64__
/* An Image, which some distributions compress. Only its banner has its release. */
static int take_image(int into, const struct buf *file, struct release *release)
{
    static const char banner[] = "Linux version ", magic[] = "ARM\x64";
    enum {
        AT_MAGIC = 0x38
    };
    AUTO_BUF struct buf expanded = {0};
    bool is_compressed = file->length > 2 && memcmp(file->data, "\x1f\x8b", 2) == 0;
    if (is_compressed && expand_bytes(file->data, file->length, &expanded, ARCHIVE_MAX_KERNEL) < 0)
        return fail_context("cannot expand the kernel");
    const struct buf *image = is_compressed ? &expanded : file;
    bool is_image = image->length > AT_MAGIC && after_prefix(image->data + AT_MAGIC, magic);
    const char *text = is_image ? memmem(image->data, image->length, banner, strlen(banner)) : NULL;
    if (!text || !release_parse(text + strlen(banner), strcspn(text + strlen(banner), " "), release))
        return fail("the kernel is not an Image for arm64");
    return write_new_file(into, ARCHIVE_KERNEL_IMAGE, image) < 0 ? fail_errno("cannot write the kernel") : 0;
}
#else
/* A guest that need not expand its own kernel starts seconds sooner under emulation. */
static int take_image(int into, const struct buf *image, struct release *release)
{
    if (!bzimage_release(image->data, image->length, release))
        return fail("the kernel is not a bzImage for x86-64");
    size_t length;
    const char *payload = bzimage_payload(image->data, image->length, &length);
    AUTO_BUF struct buf elf = {0};
    if (!payload)
        return fail("the kernel is cut short");
    if (expand_bytes(payload, length, &elf, ARCHIVE_MAX_KERNEL) < 0)
        return fail_context("cannot expand the kernel");
    const struct buf *best = has_pvh_entry(elf.data, elf.length) ? &elf : image;
    if (write_new_file(into, ARCHIVE_KERNEL_IMAGE, best) < 0)
        return fail_errno("cannot write the kernel");
    return 0;
}
#endif

int kernel_unpack(int into, int file, int modules, json_t *answer)
{
    AUTO(parts_free) struct parts parts = {0};
    int result = modules < 0 ? read_package(&parts, file) : read_installed(&parts, file, modules);
    if (result < 0)
        return -1;
    struct release release;
    if (take_image(into, &parts.image, &release) < 0)
        return -1;
    AUTO_CLOSE int dir = make_beneath(into, ARCHIVE_KERNEL_MODULES, 0700);
    if (dir < 0)
        return fail_errno("cannot make a directory for its modules");
    bool can_share;
    if (modules_write(&parts.modules, release.text, dir, &can_share) < 0)
        return -1;
    json_set_text(answer, "release", release.text);
    json_object_set_new(answer, "can_share", json_boolean(can_share));
    return 0;
}
