/*
 * A selftest, whatever starts the sandbox: five runs of the probe, and a verdict on each thing that they
 * tried. Wherever the host can see the answer for itself, the probe's word counts only for having tried.
 */
#pragma once

#include "selftest/findings.h"
#include "selftest/trial.h"

/*
 * Fills in `findings`, and sets `*record` to that of the first run, if there is one. If a run does not take
 * place, it describes why and stops, and the remaining probes stay as not run.
 */
int examine(struct canaries *canaries, const struct launcher *launcher, json_t *findings, json_t **record);

/* Its parts. The first adds the attempts to the probe's command. */
void survey_add_orders(const struct canaries *canaries, const struct launcher *launcher,
                       const json_t *findings, struct strv *command);
void survey_judge(const struct trial *trial, json_t *findings);
/* Looks, from the host, at the process that has the layers: the probe, or the QEMU that it runs in. */
void layers_judge(const struct trial *trial, json_t *findings);
