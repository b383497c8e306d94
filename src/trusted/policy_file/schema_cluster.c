/* The `cluster` section. */
#include "trusted/policy_file/schema.h"

#include <string.h>

#include "common/base/clock.h"

static int read_word(const struct node *value, void *target)
{
    if (read_text(value, target) < 0 || node_check_plain(value) < 0)
        return -1;
    return !*value->text || strpbrk(value->text, " \t\n") ? node_fail(value, "this takes one word") : 0;
}

static int read_words(const struct node *value, void *target)
{
    if (read_texts(value, target) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++) {
        AUTO_FREE char *word = NULL;
        if (read_word(value->children[i], &word) < 0)
            return -1;
    }
    return 0;
}

static int read_labels(const struct node *value, void *target)
{
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2) {
        AUTO_FREE char *label = NULL, *text = NULL;
        if (read_word(value->children[i], &label) < 0 || read_text(value->children[i + 1], &text) < 0)
            return -1;
        strv_take(target, xformat("%s=%s", label, text));
    }
    return 0;
}

static int read_start_timeout(const struct node *value, void *target)
{
    uint64_t *timeout = target;
    AUTO_FREE char *text = NULL;
    if (read_text(value, &text) < 0)
        return -1;
    if (units_parse(UNIT_DURATION, text, timeout) < 0)
        return node_add_location(value);
    return *timeout < SECOND || *timeout > 86400 * SECOND
               ? node_fail(value, "start_timeout is from 1s to 24h")
               : 0;
}

int read_cluster(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"image", read_word, offsetof(struct cluster, image), false},
        {"context", read_text, offsetof(struct cluster, context), false},
        {"namespace", read_word, offsetof(struct cluster, namespace), false},
        {"node_selector", read_labels, offsetof(struct cluster, node_selector), false},
        {"tolerations", read_words, offsetof(struct cluster, tolerations), false},
        {"runtime_class", read_word, offsetof(struct cluster, runtime_class), false},
        {"kvm_resource", read_word, offsetof(struct cluster, kvm_resource), false},
        {"secrets", read_words, offsetof(struct cluster, secrets), false},
        {"pull_secrets", read_words, offsetof(struct cluster, pull_secrets), false},
        {"start_timeout", read_start_timeout, offsetof(struct cluster, start_timeout), false},
    };
    struct cluster *cluster = target;
    if (check_not_fixed(value, cluster->fixed) < 0)
        return -1;
    cluster_free(cluster);
    cluster->origin = node_location(value);
    cluster->fixed = reader_of(value)->source->is_ceiling;
    cluster->is_none = value->kind == NODE_SCALAR && streq(value->text, "none");
    return cluster->is_none ? 0 : read_fields(value, fields, COUNT(fields), cluster);
}
