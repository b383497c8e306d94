/*
 * A selftest: five runs of the probe program in a sandbox, and a verdict on each thing that they tried.
 *
 * The probe runs inside, so it is not trusted. Wherever the host can see the result for itself, the probe's
 * report shows only that the attempt was made.
 */
#pragma once

#include "features/selftest/findings.h"
#include "features/selftest/trial.h"

/*
 * Fills in `findings`, and sets `*record` to that of the first run, if there is one. If a run does not take
 * place, it fails, and the remaining probes stay as not run.
 */
int examine(struct canaries *canaries, const struct launcher *launcher, json_t *findings, json_t **record);

/* The parts of `examine`. The first adds the attempts to the probe's command, and the second judges them. */
void survey_add_attempts(const struct canaries *canaries, const struct launcher *launcher,
                         const json_t *findings, struct strv *command);
void survey_judge(const struct trial *trial, json_t *findings);
/*
 * Checks, from the host, the isolation layers of the confined process: the probe, or the monitor that it runs
 * in.
 */
void layers_judge(const struct trial *trial, json_t *findings);
/* `room_inside` is what landlock_room said there, or -1. */
void judge_landlock(const char *probe, int room_inside, json_t *findings);
