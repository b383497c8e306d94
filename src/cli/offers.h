/* What completion can offer for a value. It starts no program, and what it cannot read it leaves out. */
#pragma once

#include "cli/cli.h"

struct offers {
    const char *typed;
    size_t kept; /* how much of that is "--option=" */
    const char *command;
    const struct arguments *given;
    const char *kind; /* see complete.h */
    struct buf lines;
};

/* Takes the word if it goes on from what was typed, and a shell would need no quotes for it. */
void offer(struct offers *offers, const char *word, const char *description);
/* `form` is as in help, such as RUN or container|vm. `owner` is the option's name, or else the command's. */
void offer_values(struct offers *offers, const char *owner, const char *form);
void offers_print(struct offers *offers);
