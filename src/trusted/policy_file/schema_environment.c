/* The keys of `environment`. */
#include "trusted/policy_file/schema.h"

#include "common/base/path.h"
#include "trusted/policy_file/recipe.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static int read_image(const struct node *value, void *target)
{
    static const char *const prefixes[] = {[IMAGE_LAYOUT] = "oci:",
                                           [IMAGE_ARCHIVE] = "oci-archive:",
                                           [IMAGE_DOCKER_ARCHIVE] = "docker-archive:",
                                           [IMAGE_REGISTRY] = "docker://"};
    struct base *base = target;
    const char *rest = NULL;
    base->kind = BASE_IMAGE;
    if (read_text(value, &base->name) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(prefixes) && !rest; i++) {
        rest = after_prefix(base->name, prefixes[i]);
        base->transport = (enum image_transport)i;
    }
    if (!rest || !*rest || *rest == ':')
        return node_fail(value, "an image is oci:DIR[:TAG], oci-archive:FILE[:TAG], docker-archive:FILE or "
                                "docker://HOST/NAME[:TAG]");
    if (base->transport == IMAGE_REGISTRY)
        return 0;
    AUTO_FREE char *path = xstrndup(rest, strcspn(rest, ":"));
    struct node part = *value;
    part.text = path;
    base->tag = rest[strlen(path)] ? xstrdup(rest + strlen(path) + 1) : NULL;
    return read_path(&part, &base->path);
}

static int read_rootfs(const struct node *value, void *target)
{
    struct base *base = target;
    base->kind = BASE_ROOTFS;
    return read_text(value, &base->name) < 0 ? -1 : read_path(value, &base->path);
}

static int read_suite(const struct node *value, void *target)
{
    struct base *base = target;
    base->kind = BASE_DEBIAN;
    if (read_text(value, &base->name) < 0)
        return -1;
    if (base->name[strspn(base->name, NAME_CHARACTERS)] || *base->name == '-')
        return node_fail(value, "'%s' is not the name of a suite, such as bookworm", base->name);
    return 0;
}

static int read_mirror(const struct node *value, void *target)
{
    struct url url;
    if (read_text(value, target) < 0)
        return -1;
    return url_parse(value->text, &url) < 0 ? node_add_location(value) : 0;
}

static int read_digest(const struct node *value, void *target)
{
    if (read_text(value, target) < 0)
        return -1;
    const char *hex = after_prefix(value->text, "sha256:");
    if (!hex || strlen(hex) != 64 || hex[strspn(hex, "0123456789abcdef")])
        return node_fail(value, "a digest is sha256: and 64 hexadecimal digits, in lower case");
    return 0;
}

static int read_login(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"user", read_text, offsetof(struct base, login.user), true},
        {"key", read_key, offsetof(struct base, login.key), true},
        {"hosts", read_texts, offsetof(struct base, login.hosts), false},
    };
    return read_fields(value, fields, COUNT(fields), target);
}

static int read_in_recipe(const struct node *value, void *target)
{
    (void)value, (void)target;
    return 0;
}

/* A name whose first part is no host is Docker Hub's. */
static int take_image_of_recipe(const struct node *value, const char *name, struct base *base)
{
    size_t first = strcspn(name, "/");
    bool has_host = name[first] && (strcspn(name, ".:") < first || after_prefix(name, "localhost/"));
    if (name[strspn(name, NAME_CHARACTERS "/:@")])
        return node_fail(value, "'%s' is not the name of an image", name);
    base->kind = BASE_IMAGE;
    base->transport = IMAGE_REGISTRY;
    base->name = xformat("docker://%s%s",
                         has_host      ? ""
                         : name[first] ? "docker.io/"
                                       : "docker.io/library/",
                         name);
    return 0;
}

static int read_base(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"image", read_image, 0, false},
        {"rootfs", read_rootfs, 0, false},
        {"debian", read_suite, 0, false},
        {"dockerfile", read_in_recipe, 0, false},
        {"context", read_in_recipe, 0, false},
        {"args", read_in_recipe, 0, false},
        {"devcontainer", read_in_recipe, 0, false},
        {"oss_fuzz", read_in_recipe, 0, false},
        {"login", read_login, 0, false},
        {"mirror", read_mirror, offsetof(struct base, mirror), false},
        {"keyring", read_pinned_path, offsetof(struct base, keyring), false},
        {"digest", read_digest, offsetof(struct base, digest), false},
    };
    struct environment *environment = target;
    struct base *base = &environment->base;
    AUTO_FREE char *image = NULL;
    int kinds = 0;
    if (value->kind == NODE_SCALAR && streq(value->text, "host"))
        return 0;
    for (enum base_kind kind = BASE_IMAGE; kind <= BASE_DEBIAN; kind++)
        kinds += node_member(value, base_kind_names[kind]) != NULL;
    if (value->kind == NODE_MAP && kinds <= 1 &&
        (read_fields(value, fields, COUNT(fields), base) < 0 || recipe_read(value, environment, &image) < 0))
        return -1;
    if (kinds > 1 || (!kinds && !image))
        return node_fail(
            value,
            "a base is one of host, {image: ...}, {rootfs: FILE}, {debian: SUITE}, {dockerfile: FILE}, "
            "{devcontainer: FILE} or {oss_fuzz: DIR}");
    if (!kinds && take_image_of_recipe(value, image, base) < 0)
        return -1;
    if (base->login.user && (base->kind != BASE_IMAGE || base->transport != IMAGE_REGISTRY))
        return node_fail(node_member(value, "login"), "'login' is for an image in a registry");
    if (base->kind != BASE_DEBIAN && (base->mirror || base->keyring))
        return node_fail(value, "'mirror' and 'keyring' are for a Debian base");
    return 0;
}

int read_script(const struct node *value, void *target)
{
    if (read_text(value, target) < 0 || node_check_plain(value) < 0)
        return -1;
    return value->text[strspn(value->text, " \t\n")] ? 0 : node_fail(value, "the command is empty");
}

static int read_step_files(const struct node *value, void *target)
{
    struct setup_step *step = target;
    step->is_narrowed = true;
    return read_globs(value, "match", &step->files);
}

static int read_steps(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"run", read_script, offsetof(struct setup_step, command), true},
        {"files", read_step_files, 0, false},
    };
    struct environment *environment = target;
    if (node_expect(value, NODE_LIST) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++) {
        const struct node *item = value->children[i];
        struct setup_step *step = APPEND(environment->steps, environment->step_count);
        int result = item->kind == NODE_MAP ? read_fields(item, fields, COUNT(fields), step)
                                            : read_script(item, &step->command);
        if (result < 0)
            return -1;
        if (step > environment->steps && step->is_narrowed && !step[-1].is_narrowed)
            return node_fail(item, "the step before this one sees the whole project, so 'files' would narrow "
                                   "nothing; put the steps that have it first");
    }
    return 0;
}

static int read_tests(const struct node *value, void *target)
{
    if (node_expect(value, NODE_LIST) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++) {
        AUTO_FREE char *command = NULL;
        if (read_script(value->children[i], &command) < 0)
            return -1;
        strv_add(target, command);
    }
    return 0;
}

static int read_agents(const struct node *value, void *target)
{
    if (read_texts(value, target) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++) {
        const char *text = value->children[i]->text, *rest = text + strspn(text, NAME_CHARACTERS);
        if (rest == text ||
            (*rest && (*rest != '@' || !rest[1] || rest[1 + strspn(rest + 1, NAME_CHARACTERS)])))
            return node_fail(value->children[i], "an agent is NAME or NAME@VERSION, not '%s'", text);
    }
    return 0;
}

/* Reads `include`: the patterns that a role hides, but that may enter the snapshot all the same. */
static int read_included(const struct node *value, void *target)
{
    struct environment *environment = target;
    AUTO_STRV struct strv included = {0};
    AUTO_STRV struct strv all = environment->includable;
    environment->includable = (struct strv){0};
    if (read_texts(value, &included) < 0)
        return -1;
    for (size_t i = 0; i < included.count; i++)
        if (!strv_contains(&all, included.items[i]) || strv_contains(&environment->hide, included.items[i]))
            return node_fail(
                value->children[i],
                "'%s' must be, word for word, a pattern that a role hides, and that 'defaults' does not",
                included.items[i]);
    STRV_FOR_EACH (pattern, &all)
        if (!strv_contains(&included, *pattern))
            strv_add(&environment->includable, *pattern);
    return 0;
}

int read_environment(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"base", read_base, 0, false},
        {"isolation", read_isolation, offsetof(struct environment, role), false},
        {"network", read_network, offsetof(struct environment, role), false},
        {"env", read_role_variables, offsetof(struct environment, role), false},
        {"limits", read_limits, offsetof(struct environment, role), false},
        {"include", read_included, 0, false},
        {"setup", read_steps, 0, false},
        {"agents", read_agents, offsetof(struct environment, agents), false},
        {"test", read_tests, offsetof(struct environment, tests), false},
    };
    struct environment *environment = target;
    if (reader_of(value)->source->is_ceiling)
        return node_fail(value,
                         "a ceiling has no environment; its role '" SETUP_ROLE "' bounds every set-up");
    if (environment->is_set)
        return node_fail(value, "an included policy has an environment already");
    AUTO_FREE char *place = node_location(value);
    environment->is_set = true;
    role_init(&environment->role, SETUP_ROLE);
    role_choose(&environment->role, CHOICE_CAPABILITY, "build", place);
    role_choose(&environment->role, CHOICE_GATE, "none", place);
    if (read_fields(value, fields, COUNT(fields), environment) < 0)
        return -1;
    STRV_FOR_EACH (pattern, &environment->includable)
        strv_add_once(&environment->hide, *pattern);
    strv_sort(&environment->hide);
    return 0;
}
