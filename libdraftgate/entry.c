//go:build cgo

/* The public functions. Each refuses, while it is still in C, a call that must not enter Go. */

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "draftgate.h"

static pid_t loading_process;

/* This holds each thread's latest message. A thread-local buffer would not do: Go makes all of a library's
 * thread-local variables static, and a process that has loaded torch may have only a few such bytes to spare. */
static pthread_key_t last_error;

__attribute__((constructor)) static void on_load(void) {
    loading_process = getpid();
    if (pthread_key_create(&last_error, free) != 0) {
        abort();
    }
}

/* Go calls this too, on the caller's thread. */
__attribute__((visibility("hidden"))) void draftgate_keep_error(char *allocated) {
    free(pthread_getspecific(last_error));
    pthread_setspecific(last_error, allocated);
}

const char *draftgate_last_error(void) {
    const char *text = pthread_getspecific(last_error);
    return text != NULL ? text : "";
}

/* A forked child has none of Go's threads. It would seem to work, and then hang at the first garbage collection. */
static int may_enter(int has_pointers) {
    if (getpid() != loading_process) {
        draftgate_keep_error(strdup("this process was forked after draftgate's library was loaded, and cannot use it: "
                                    "fork before the first use, or start the process afresh"));
        return 0;
    }
    if (!has_pointers) {
        draftgate_keep_error(strdup("an argument is NULL, expected a pointer to its struct"));
    }
    return has_pointers;
}

uint32_t draftgate_abi_version(void) { return DRAFTGATE_ABI_VERSION; }

/* Go's declarations have no const, hence the casts below. It writes through none of those pointers. */

draftgate_status draftgate_open(const draftgate_config *config, draftgate_sampler *sampler) {
    if (!may_enter(config && sampler)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoOpen((draftgate_config *)config, sampler);
}

draftgate_status draftgate_close(draftgate_sampler sampler) {
    if (!may_enter(1)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoClose(sampler);
}

draftgate_status draftgate_start(draftgate_sampler sampler, int64_t slot, const draftgate_request *request,
                                 draftgate_room *room, void *stream) {
    if (!may_enter(request != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoStart(sampler, slot, (draftgate_request *)request, room, (uintptr_t)stream);
}

draftgate_status draftgate_get_generator(draftgate_sampler sampler, int64_t slot, draftgate_generator *generator,
                                         void *stream) {
    if (!may_enter(generator != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoGenerator(sampler, slot, generator, (uintptr_t)stream);
}

draftgate_status draftgate_draft(draftgate_sampler sampler, const draftgate_draft_call *call, void *stream) {
    if (!may_enter(call != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoDraft(sampler, (draftgate_draft_call *)call, (uintptr_t)stream);
}

draftgate_status draftgate_verify(draftgate_sampler sampler, const draftgate_verify_call *call, void *stream) {
    if (!may_enter(call != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoVerify(sampler, (draftgate_verify_call *)call, (uintptr_t)stream);
}

draftgate_status draftgate_apply_bitmask(draftgate_sampler sampler, const draftgate_bitmask_call *call, void *stream) {
    if (!may_enter(call != NULL)) {
        return DRAFTGATE_MISUSE;
    }
    return draftgateGoBitmask(sampler, (draftgate_bitmask_call *)call, (uintptr_t)stream);
}
