#include "trusted/secrets/patterns.h"

#include "common/base/path.h"

#include <fnmatch.h>

struct pattern {
    uint64_t required; /* a bit for each character that a name must contain */
    uint32_t next;     /* in its list, as an index plus one */
    enum entry_kind kinds;
    unsigned tag;
    char *name;      /* the glob for a path's last component */
    char *directory; /* the glob for the rest of the path, or NULL if any will do */
    uint64_t tried;  /* the set's `turn` when that was last tried */
    bool has_matched;
};

/* For the quick filters, both cases of a letter count as one character, and so do all digits. */
static unsigned char fold(char c)
{
    if (c >= 'A' && c <= 'Z')
        return (unsigned char)(c + 'a' - 'A');
    return (unsigned char)(c >= '0' && c <= '9' ? '0' : c);
}

static uint64_t character_bit(char c)
{
    return UINT64_C(1) << (fold(c) % 67 & 63);
}

/* The bits of all the characters in a name. Sets `*length`. */
static uint64_t character_bits(const char *name, size_t *length)
{
    static uint64_t table[256];
    for (size_t c = table['a'] ? COUNT(table) : 0; c < COUNT(table); c++)
        table[c] = character_bit((char)c);
    uint64_t bits = 0;
    size_t at = 0;
    for (; name[at]; at++)
        bits |= table[(unsigned char)name[at]];
    *length = at;
    return bits;
}

static size_t literal_bucket(const char *name, size_t length)
{
    return ((size_t)fold(name[0]) * 31 + (size_t)fold(name[length - 1]) * 7 + length) % 256;
}

/*
 * Steps over one element of a glob. Returns the folded character that it must match, or 0 if it could match
 * several.
 */
static unsigned char next_literal(const char **glob)
{
    const char *at = (*glob)++;
    if (*at == '[' && after_prefix(at, "[0-9]")) {
        *glob = at + strlen("[0-9]");
        return '0';
    }
    if (*at == '[') {
        /*
         * It is hard to tell where a bracket expression ends, so skip to the last bracket that could end it.
         */
        const char *end = strrchr(at, ']');
        *glob = end ? end + 1 : *glob;
        return 0;
    }
    if (*at == '\\' && at[1])
        return fold(*(*glob)++);
    return *at == '*' || *at == '?' ? 0 : fold(*at);
}

static void index_pattern(struct pattern_set *set, struct pattern *pattern)
{
    unsigned char first = 0, last = 0;
    for (const char *glob = pattern->name; *glob;) {
        bool is_first = glob == pattern->name;
        last = next_literal(&glob);
        first = is_first ? last : first;
        pattern->required |= last ? character_bit((char)last) : 0;
    }
    bool is_literal = *pattern->name && !strpbrk(pattern->name, "*?[\\");
    uint32_t *head = is_literal ? &set->by_literal[literal_bucket(pattern->name, strlen(pattern->name))]
                     : last     ? &set->by_last[last]
                     : first    ? &set->by_first[first]
                                : &set->others;
    pattern->next = *head;
    *head = (uint32_t)set->count;
}

static bool is_anchored(const char *pattern)
{
    const char *slash = strchr(pattern, '/');
    return slash && slash[1] != '\0';
}

void pattern_set_add(struct pattern_set *set, const char *text, enum entry_kind kinds, unsigned tag)
{
    /*
     * A pattern that matches a directory covers all that is in it, so a trailing slash or double star adds
     * nothing.
     */
    size_t length = strlen(text);
    while (length > 1 && (text[length - 1] == '/' || (length > 3 && !strncmp(text + length - 3, "/**", 3))))
        length -= text[length - 1] == '/' ? 1 : 3;
    AUTO_FREE char *whole = xstrndup(text, length);
    const char *name = path_name(whole);
    struct pattern *pattern = APPEND(set->patterns, set->count);
    *pattern = (struct pattern){.name = xstrdup(name), .kinds = kinds, .tag = tag};
    if (is_anchored(text) && after_prefix(whole, "**/") != name)
        pattern->directory = xstrndup(whole, (size_t)(name - whole));
    index_pattern(set, pattern);
}

void pattern_set_add_ending(struct pattern_set *set, const char *text, enum entry_kind kinds, unsigned tag)
{
    if (*text != '/' && is_anchored(text)) {
        AUTO_FREE char *anywhere = path_join("**", text);
        pattern_set_add(set, anywhere, kinds, tag);
    } else {
        pattern_set_add(set, text, kinds, tag);
    }
}

void pattern_set_free(struct pattern_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->patterns[i].name);
        free(set->patterns[i].directory);
    }
    free(set->patterns);
    buf_free(&set->directory);
    *set = (struct pattern_set){0};
}

struct entry_name entry_name_of(const char *path, enum entry_kind kind)
{
    const char *name = path_name(path);
    return (struct entry_name){path, (size_t)(name - path), name, kind};
}

/* Entries come directory by directory, so each pattern remembers its answer for the latest one. */
static bool directory_matches(struct pattern_set *set, struct pattern *pattern,
                              const struct entry_name *entry)
{
    if (!set->turn || set->directory.length != entry->directory_length ||
        memcmp(set->directory.data, entry->directory ?: "", entry->directory_length) != 0) {
        buf_resize(&set->directory, 0);
        buf_add(&set->directory, entry->directory ?: "", entry->directory_length);
        set->turn++;
    }
    if (pattern->tried != set->turn) {
        pattern->tried = set->turn;
        pattern->has_matched = path_matches(pattern->directory, set->directory.data);
    }
    return pattern->has_matched;
}

static bool matches(struct pattern_set *set, struct pattern *pattern, const struct entry_name *entry)
{
    /* A name such as "*" passes every filter, so there the answer that is cached for the directory comes
     * first. */
    if (pattern->directory && !pattern->required && !directory_matches(set, pattern, entry))
        return false;
    return fnmatch(pattern->name, entry->name, set->ignores_case ? FNM_CASEFOLD : 0) == 0 &&
           (!pattern->directory || directory_matches(set, pattern, entry));
}

unsigned pattern_set_match(struct pattern_set *set, const struct entry_name *entry)
{
    if (set->count == 0 || !*entry->name)
        return 0;
    size_t length;
    uint64_t present = character_bits(entry->name, &length);

    unsigned tags = 0;
    const uint32_t lists[] = {set->by_literal[literal_bucket(entry->name, length)],
                              set->by_last[fold(entry->name[length - 1])], set->by_first[fold(*entry->name)],
                              set->others};
    FOR_EACH (list, lists) {
        for (uint32_t at = *list; at; at = set->patterns[at - 1].next) {
            struct pattern *pattern = &set->patterns[at - 1];
            if (!(pattern->required & ~present) && (pattern->kinds & entry->kind) &&
                matches(set, pattern, entry))
                tags |= pattern->tag;
        }
    }
    return tags;
}

bool pattern_covers(const char *pattern, const char *path)
{
    AUTO_FREE char *part = xstrdup(path);
    for (char *slash = strchr(part, '\0'); slash; slash = strrchr(part, '/')) {
        *slash = '\0';
        if (*part && path_matches(pattern, is_anchored(pattern) ? part : path_name(part)))
            return true;
    }
    return false;
}

const char *patterns_cover(const struct strv *patterns, const char *path)
{
    STRV_FOR_EACH (pattern, patterns)
        if (pattern_covers(*pattern, path))
            return *pattern;
    return NULL;
}
