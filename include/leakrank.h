/* Marks the start of an iteration, for a loop that has no function to name with --iteration.
 *
 *     for (int step = 0; step < steps; step++) {
 *         LEAKRANK_ITERATION();
 *         ...
 *
 * There is nothing to link and no flag to pass. Untraced, it is one call of an empty function.
 * Do not strip the program: leakrank finds the marker by its name.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef LEAKRANK_H
#define LEAKRANK_H

#ifdef __cplusplus
extern "C" {
#endif

void leakrank_mark_iteration(void);

/* Weak, so that every file may define it. The instructions leave room for a probe or a jump. */
__attribute__((weak, noinline, used)) void leakrank_mark_iteration(void) {
    __asm__ volatile("nop\n\tnop\n\tnop\n\tnop\n\tnop");
}

#ifdef __cplusplus
}
#endif

#define LEAKRANK_ITERATION() leakrank_mark_iteration()

#endif
