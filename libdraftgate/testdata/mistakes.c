/* Makes each mistake that only a caller in C can make. It prints nothing if all are refused as they should be. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "draftgate.h"

#define EXPECT(call, status, text) expect(__LINE__, call, status, text)
#define SUCCEED(call) EXPECT(call, DRAFTGATE_OK, "")

static void expect(int line, draftgate_status got, draftgate_status status, const char *text) {
    if (got != status || strstr(draftgate_last_error(), text) == NULL) {
        printf("line %d: status %d, \"%s\"; expected %d, \"%s\"\n", line, got, draftgate_last_error(), status, text);
        fflush(stdout);
    }
}

static draftgate_sampler open_with_mistakes(void) {
    draftgate_sampler sampler = 0;
    draftgate_config config = {.device = "cpu", .slots = 2, .vocab_size = 3};
    EXPECT(draftgate_open(&config, &sampler), DRAFTGATE_MISUSE, "abi_version is 0");
    config.abi_version = draftgate_abi_version() + 1;
    EXPECT(draftgate_open(&config, &sampler), DRAFTGATE_MISUSE, "abi_version");
    config.abi_version = DRAFTGATE_ABI_VERSION;
    EXPECT(draftgate_open(&config, NULL), DRAFTGATE_MISUSE, "NULL");
    config.device = NULL;
    EXPECT(draftgate_open(&config, &sampler), DRAFTGATE_BAD_VALUE, "unknown device");
    config.device = "cuda:999";
    EXPECT(draftgate_open(&config, &sampler), DRAFTGATE_DEVICE_FAILED, "cuda:999");
    config.device = "cpu";
    SUCCEED(draftgate_open(&config, &sampler));
    return sampler;
}

static void start_with_mistakes(draftgate_sampler sampler) {
    draftgate_request request = {.prompt_length = 4};
    EXPECT(draftgate_start(sampler, 0, &request, NULL, NULL), DRAFTGATE_MISUSE, "prompt_tokens is NULL");
    request.prompt_length = SIZE_MAX;
    EXPECT(draftgate_start(sampler, 0, &request, NULL, NULL), DRAFTGATE_TOO_LARGE, "prompt_tokens");
    request = (draftgate_request){.settings = "{\"temperature\": 0"};
    EXPECT(draftgate_start(sampler, 0, &request, NULL, NULL), DRAFTGATE_BAD_VALUE, "no JSON object");
    request.settings = "{\"temperature\": 0, \"logprob_token_ids\": [1, 2]}";
    EXPECT(draftgate_start(sampler, 2, &request, NULL, NULL), DRAFTGATE_BAD_VALUE, "slot is 2");
    draftgate_generator generator;
    EXPECT(draftgate_get_generator(sampler, 0, &generator, NULL), DRAFTGATE_UNKNOWN_REQUEST, "never started");
    draftgate_room room;
    SUCCEED(draftgate_start(sampler, 0, &request, &room, NULL));
    if (room.alternatives != 0 || room.chosen != 2) {
        printf("the room is %d and %d, expected 0 and 2\n", room.alternatives, room.chosen);
    }
}

int main(void) {
    draftgate_sampler sampler = open_with_mistakes();
    start_with_mistakes(sampler);

    const int64_t zero = 0;
    const float logits[] = {0, 1, 9};
    int32_t token = -5, count, error;
    const draftgate_verify_call good = {
        .slots = draftgate_vector(&zero, DRAFTGATE_INT64, 1),
        .draft_counts = draftgate_vector(&zero, DRAFTGATE_INT64, 1),
        .logits = draftgate_matrix(logits, DRAFTGATE_FLOAT32, 1, 3),
        .tokens = draftgate_vector(&token, DRAFTGATE_INT32, 1),
        .counts = draftgate_vector(&count, DRAFTGATE_INT32, 1),
        .errors = draftgate_vector(&error, DRAFTGATE_INT32, 1),
    };
    EXPECT(draftgate_verify(sampler, NULL, NULL), DRAFTGATE_MISUSE, "NULL");
    draftgate_verify_call bad = good;
    bad.logits.data = NULL;
    EXPECT(draftgate_verify(sampler, &bad, NULL), DRAFTGATE_BAD_SHAPE, "logits is at address 0x0");
    bad = good;
    bad.mask.data = &zero;
    EXPECT(draftgate_verify(sampler, &bad, NULL), DRAFTGATE_BAD_SHAPE, "mask has no type");

    if (fork() == 0) {
        EXPECT(draftgate_verify(sampler, &good, NULL), DRAFTGATE_MISUSE, "forked");
        _exit(0);
    }
    wait(NULL);
    SUCCEED(draftgate_verify(sampler, &good, NULL));
    if (token != 2) {
        printf("the token is %d, expected 2\n", token);
    }
    SUCCEED(draftgate_close(sampler));
    EXPECT(draftgate_verify(sampler, &good, NULL), DRAFTGATE_MISUSE, "closed");
    EXPECT(draftgate_close(sampler), DRAFTGATE_MISUSE, "closed");

    draftgate_config masks_only = {.abi_version = DRAFTGATE_ABI_VERSION, .device = "cpu"};
    SUCCEED(draftgate_open(&masks_only, &sampler));
    EXPECT(draftgate_verify(sampler, &good, NULL), DRAFTGATE_MISUSE, "without slots");
    return 0;
}
