#include "trusted/policy_file/include.h"

static int load_included(struct policy_parts *parts, const struct node *value,
                         int (*check)(const struct node *root))
{
    const struct policy_reader *reader = reader_of(value);
    struct policy_source source = *reader->source;
    AUTO_FREE char *path = NULL;
    AUTO_BUF struct buf text = {0};
    if (source.is_ceiling)
        return node_fail(value, "a ceiling is one file, so that root alone decides what it says");
    if (read_included_file(value, &path, &text) < 0)
        return -1;
    AUTO_FREE char *real = realpath(path, NULL);
    for (const struct policy_part *part = parts->items; part < parts->items + parts->count; part++)
        if (streq(part->path, path) || (real && part->real && streq(part->real, real)))
            return part->is_whole ? 0 : node_fail(value, "%s would include itself", path);
    if (parts->count == COUNT(parts->items))
        return node_fail(value, "a policy includes at most %d files", MAX_INCLUDES);
    strv_add_once(&reader->policy->includes, path);
    source.file = path;
    source.text = &text;
    return policy_parts_load(parts, reader->policy, &source, check);
}

int policy_parts_load(struct policy_parts *parts, struct policy *policy, const struct policy_source *source,
                      int (*check)(const struct node *root))
{
    struct policy_part *part = &parts->items[parts->count++];
    const struct buf *text = source->text;
    *part = (struct policy_part){.document.context = &part->reader,
                                 .source = *source,
                                 .reader = {policy, &part->source},
                                 .path = xstrdup(source->file),
                                 .real = realpath(source->file, NULL)};
    part->source.file = part->path;
    part->source.text = NULL;
    int parsed = text ? document_parse(&part->document, part->path, text->data ?: "", text->length)
                      : document_load(&part->document, part->path);
    if (parsed < 0 || check(part->document.root) < 0)
        return -1;
    const struct node *named = node_member(part->document.root, "include");
    if (named && named->kind != NODE_NULL &&
        (named->kind == NODE_SCALAR ? load_included(parts, named, check) : node_expect(named, NODE_LIST)) < 0)
        return -1;
    for (size_t i = 0; named && i < named->count; i++)
        if (load_included(parts, named->children[i], check) < 0)
            return -1;
    part->is_whole = true;
    parts->roots[parts->root_count++] = part->document.root;
    return 0;
}

void policy_parts_free(struct policy_parts *parts)
{
    for (struct policy_part *part = parts->items; part < parts->items + parts->count; part++) {
        document_free(&part->document);
        free(part->path);
        free(part->real);
    }
}
