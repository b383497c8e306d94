#include "unit.h"

#include "common/base/path.h"
#include "trusted/secrets/patterns.h"

static char *random_path(uint64_t *seed, const char *const *pieces, size_t count)
{
    struct buf path = {0};
    for (uint64_t parts = 1 + next_random(seed) % 3; parts; parts--) {
        for (uint64_t length = 1 + next_random(seed) % 3; length; length--)
            buf_puts(&path, pieces[next_random(seed) % count]);
        buf_puts(&path, parts > 1 ? "/" : "");
    }
    return buf_take(&path);
}

/* As a walk would find out: by the entry itself, or by a directory on the way to it. */
static bool set_covers(struct pattern_set *set, const char *path)
{
    for (size_t length = 1; length <= strlen(path); length++) {
        AUTO_FREE char *part = xstrndup(path, length);
        struct entry_name name = entry_name_of(part, KIND_ANY);
        if (strchr("/", path[length]) && pattern_set_match(set, &name))
            return true;
    }
    return false;
}

TEST(the_filters_never_change_what_a_pattern_matches)
{
    static const char *const globs[] = {"a", "B",     "1",    ".",    "*",   "**",
                                        "?", "[0-9]", "[!a]", "[]a]", "\\a", "[[:upper:]]"};
    static const char *const letters[] = {"a", "B", "b", "1", "7", ".", "]"};
    uint64_t seed = 1;
    size_t matches = 0;
    for (int round = 0; round < 100000; round++) {
        AUTO_PATTERN_SET struct pattern_set set = {0};
        AUTO_FREE char *pattern = random_path(&seed, globs, COUNT(globs));
        AUTO_FREE char *path = random_path(&seed, letters, COUNT(letters));
        pattern_set_add(&set, pattern, KIND_ANY, 1);
        if (set_covers(&set, path) != pattern_covers(pattern, path))
            fail_msg("%s and %s\n", pattern, path);
        matches += pattern_covers(pattern, path);
    }
    assert_true(matches > 1000);
}

TEST(what_a_set_was_asked_before_never_changes_its_answer)
{
    static const char *const patterns[] = {"a/b", "b/*", "**/ab/a", "*/*/bb"}, *const letters[] = {"a", "b"};
    AUTO_PATTERN_SET struct pattern_set set = {0};
    uint64_t seed = 1;
    size_t matches = 0;
    FOR_EACH (pattern, patterns)
        pattern_set_add(&set, *pattern, KIND_ANY, 1);
    for (int round = 0; round < 20000; round++) {
        AUTO_FREE char *path = random_path(&seed, letters, COUNT(letters));
        struct entry_name name = entry_name_of(path, KIND_ANY);
        bool is_matched = false;
        FOR_EACH (pattern, patterns)
            is_matched |= path_matches(*pattern, path);
        assert_int_equal(pattern_set_match(&set, &name), is_matched);
        matches += is_matched;
    }
    assert_true(matches > 1000);
}

RUN_TESTS(cmocka_unit_test(the_filters_never_change_what_a_pattern_matches),
          cmocka_unit_test(what_a_set_was_asked_before_never_changes_its_answer))
