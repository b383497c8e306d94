#include "trusted/secrets/names.h"

#include "common/base/fd.h"
#include "common/base/path.h"

#include <ctype.h>

enum {
    MAX_ORIGINALS = 32 /* for one name, counting copies of copies */
};

/* Matches `name` to a template of the section `copies`, and appends its {name} parts to `original`. */
static bool fits_template(const char *form, const char *name, struct buf *original)
{
    for (; *form; form++, name++) {
        const char *rest = after_prefix(form, "{name}");
        if (rest) {
            size_t kept = original->length;
            for (size_t length = strlen(name); length > 0; length--) {
                buf_resize(original, kept);
                buf_puts(original, kept ? "." : "");
                buf_add(original, name, length);
                if (fits_template(rest, name + length, original))
                    return true;
            }
            return false;
        }
        rest = after_prefix(form, "{number}");
        if (rest) {
            /* The number may be a date, so it may have separators. */
            size_t length = strspn(name, "0123456789-_");
            return length && fits_template(rest, name + length, original);
        }
        if (!*name || (*form != '?' && tolower((unsigned char)*form) != tolower((unsigned char)*name)))
            return false;
    }
    return !*name;
}

static void add_originals(const char *name, struct strv *originals)
{
    STRV_FOR_EACH (form, &secret_rules()->copies) {
        AUTO_BUF struct buf original = {0};
        if (originals->count < MAX_ORIGINALS && fits_template(*form, name, &original))
            strv_add_once(originals, buf_text(&original));
    }
}

static unsigned own_tags(const struct entry_name *entry)
{
    unsigned tags = pattern_set_match(&secret_rules()->names, entry);
    return tags & NAME_EXCEPTION ? tags & ~(unsigned)(NAME_ANY_HIDE | NAME_SCRUB) : tags;
}

unsigned secret_name_tags(const struct entry_name *entry, struct strv *originals)
{
    unsigned tags = own_tags(entry);
    if (tags & NAME_COPY)
        add_originals(entry->name, originals);
    for (size_t i = 0; i < originals->count; i++) {
        struct entry_name original = *entry;
        original.name = originals->items[i];
        unsigned inherited = own_tags(&original);
        tags |= inherited & (NAME_ANY_HIDE | NAME_KEY | NAME_SCRUB);
        /* A copy may be in any format, and no program needs its settings. */
        if (inherited & NAME_SCRUB)
            tags |= NAME_HIDE_UNTRACKED;
        if (inherited & NAME_COPY)
            add_originals(original.name, originals);
    }
    return tags;
}

bool is_python_environment(int dir, const char *name)
{
    AUTO_FREE char *venv_marker = path_join(name, "pyvenv.cfg");
    AUTO_FREE char *conda_marker = path_join(name, "conda-meta");
    return after_prefix(name, ".env") &&
           (faccessat(dir, venv_marker, F_OK, 0) == 0 || faccessat(dir, conda_marker, F_OK, 0) == 0);
}

bool is_secret_path(const char *path, enum entry_kind kind)
{
    AUTO_FREE char *part = xstrdup(path);
    for (char *slash = strchr(part, '\0'); slash; slash = strrchr(part, '/'), kind = KIND_DIRECTORY) {
        *slash = '\0';
        AUTO_STRV struct strv originals = {0};
        struct entry_name entry = entry_name_of(part, kind);
        bool may_be_python = strlen(part) < strlen(path) && streq(entry.name, ".env");
        if (!may_be_python && (secret_name_tags(&entry, &originals) & NAME_HIDE))
            return true;
    }
    return false;
}

void hide_set_add(struct pattern_set *set, const char *pattern)
{
    pattern_set_add(set, pattern, has_suffix(pattern, "/") ? KIND_DIRECTORY : KIND_ANY, 1);
}

bool hide_set_covers(struct pattern_set *set, const char *path, enum entry_kind kind)
{
    AUTO_FREE char *part = xstrdup(path);
    for (char *slash = strchr(part, '\0'); slash && set->count;
         slash = strrchr(part, '/'), kind = KIND_DIRECTORY) {
        *slash = '\0';
        AUTO_STRV struct strv names = {0};
        struct entry_name entry = entry_name_of(part, kind);
        secret_name_tags(&entry, &names);
        strv_add(&names, entry.name);
        STRV_FOR_EACH (name, &names) {
            entry.name = *name;
            if (pattern_set_match(set, &entry))
                return true;
        }
    }
    return false;
}

const char *hiding_pattern(const struct strv *hide, const char *path, enum entry_kind kind)
{
    AUTO_PATTERN_SET struct pattern_set all = {0};
    STRV_FOR_EACH (pattern, hide)
        hide_set_add(&all, *pattern);
    if (!hide_set_covers(&all, path, kind))
        return NULL;
    for (size_t i = 0; i + 1 < hide->count; i++) {
        AUTO_PATTERN_SET struct pattern_set one = {0};
        hide_set_add(&one, hide->items[i]);
        if (hide_set_covers(&one, path, kind))
            return hide->items[i];
    }
    return hide->items[hide->count - 1];
}

bool is_private_path(const struct strv *private_paths, const char *path)
{
    AUTO_STRV struct strv names = {0};
    struct entry_name entry = entry_name_of(path, KIND_ANY);
    STRV_FOR_EACH (key, private_paths) {
        if (strncmp(*key, path, entry.directory_length) != 0)
            continue;
        if (!names.count) {
            secret_name_tags(&entry, &names);
            strv_add(&names, entry.name);
        }
        if (strv_contains(&names, *key + entry.directory_length))
            return true;
    }
    return false;
}
