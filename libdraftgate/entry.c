//go:build cgo

/* The public functions. Each refuses, while it is still in C, a call that must not enter Go. */

#include <stdio.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "draftgate.h"

/* Go runs on the caller's thread, and writes the reason for a failure here. */
static _Thread_local draftgate_message last_error;

static pid_t loading_process;

__attribute__((constructor)) static void note_process(void) { loading_process = getpid(); }

/* A forked child has none of Go's threads. It would seem to work, and then hang at the first garbage collection. */
static int may_enter(int has_pointers) {
    const char *reason = NULL;
    if (getpid() != loading_process) {
        reason = "this process was forked after draftgate's library was loaded, and cannot use it: "
                 "fork before the first use, or start the process afresh";
    } else if (!has_pointers) {
        reason = "an argument is NULL, expected a pointer to its struct";
    }
    if (reason != NULL) {
        snprintf(last_error.text, sizeof last_error.text, "%s", reason);
    }
    return reason == NULL;
}

uint32_t draftgate_abi_version(void) { return DRAFTGATE_ABI_VERSION; }

const char *draftgate_last_error(void) { return last_error.text; }

/* Go's declarations have no const, hence the casts below. It writes through none of those pointers. */

draftgate_status draftgate_open(const draftgate_config *config, draftgate_sampler *sampler) {
    if (!may_enter(config && sampler)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoOpen((draftgate_config *)config, sampler, &last_error);
}

draftgate_status draftgate_close(draftgate_sampler sampler) {
    if (!may_enter(1)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoClose(sampler, &last_error);
}

draftgate_status draftgate_start(draftgate_sampler sampler, int64_t slot, const draftgate_request *request,
                                 draftgate_room *room, void *stream) {
    if (!may_enter(request != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoStart(sampler, slot, (draftgate_request *)request, room, (uintptr_t)stream, &last_error);
}

draftgate_status draftgate_get_generator(draftgate_sampler sampler, int64_t slot, draftgate_generator *generator,
                                         void *stream) {
    if (!may_enter(generator != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoGenerator(sampler, slot, generator, (uintptr_t)stream, &last_error);
}

draftgate_status draftgate_draft(draftgate_sampler sampler, const draftgate_draft_call *call, void *stream) {
    if (!may_enter(call != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoDraft(sampler, (draftgate_draft_call *)call, (uintptr_t)stream, &last_error);
}

draftgate_status draftgate_verify(draftgate_sampler sampler, const draftgate_verify_call *call, void *stream) {
    if (!may_enter(call != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoVerify(sampler, (draftgate_verify_call *)call, (uintptr_t)stream, &last_error);
}

draftgate_status draftgate_apply_bitmask(draftgate_sampler sampler, const draftgate_bitmask_call *call, void *stream) {
    if (!may_enter(call != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoBitmask(sampler, (draftgate_bitmask_call *)call, (uintptr_t)stream, &last_error);
}
