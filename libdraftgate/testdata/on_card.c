/* Uses the library as an engine on a CUDA card does: with its own context, memory, stream and graph.
 * It prints the tokens of three replays of one graph. The driver is the emulator's. */
#include <stdio.h>
#include <stdlib.h>

#include "draftgate.h"

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int card);
int cuCtxSetCurrent(void *context);
int cuCtxGetCurrent(void **context);
int cuMemAlloc_v2(void *address, size_t bytes);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuGraphInstantiateWithFlags(void **runnable, void *graph, unsigned long long flags);
int cuGraphLaunch(void *runnable, void *stream);

#define CHECK(call) check(__LINE__, call)

static void check(int line, int status) {
    if (status != 0) {
        printf("line %d: status %d. %s\n", line, status, draftgate_last_error());
        exit(1);
    }
}

typedef struct {
    float logits[2][3];
    int32_t slot, draft_count, draft, tokens[2], count, error;
} arrays;

static void *capture_step(draftgate_sampler sampler, arrays *card, void *stream) {
    draftgate_draft_call draft = {
        .slots = draftgate_vector(&card->slot, DRAFTGATE_INT32, 1),
        .logits = draftgate_matrix(card->logits, DRAFTGATE_FLOAT32, 1, 3),
        .tokens = draftgate_vector(&card->draft, DRAFTGATE_INT32, 1),
    };
    draftgate_verify_call verify = {
        .slots = draft.slots,
        .draft_counts = draftgate_vector(&card->draft_count, DRAFTGATE_INT32, 1),
        .drafts = draft.tokens,
        .logits = draftgate_matrix(card->logits, DRAFTGATE_FLOAT32, 2, 3),
        .tokens = draftgate_matrix(card->tokens, DRAFTGATE_INT32, 1, 2),
        .counts = draftgate_vector(&card->count, DRAFTGATE_INT32, 1),
        .errors = draftgate_vector(&card->error, DRAFTGATE_INT32, 1),
    };
    void *graph, *runnable;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(draftgate_draft(sampler, &draft, stream));
    CHECK(draftgate_verify(sampler, &verify, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    return runnable;
}

int main(void) {
    void *context, *stream, *current;
    arrays host = {.logits = {{0, 1, 9}, {9, 1, 0}}, .draft_count = 1};
    arrays *card;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, 1));
    CHECK(cuMemAlloc_v2(&card, sizeof host));
    CHECK(cuMemcpyHtoD_v2(card, &host, sizeof host));

    draftgate_config config = {
        .abi_version = DRAFTGATE_ABI_VERSION, .device = "cuda:0", .slots = 1, .vocab_size = 3, .max_drafts = 1,
    };
    draftgate_sampler sampler;
    CHECK(draftgate_open(&config, &sampler));
    void *step = capture_step(sampler, card, stream);
    const char *settings[] = {
        "{\"temperature\": 0}",
        "{\"temperature\": 0, \"logit_bias\": {\"1\": 20}}",
        "{\"temperature\": 0, \"stop_tokens\": [2]}",
    };
    for (int i = 0; i < 3; i++) {
        draftgate_request request = {.settings = settings[i]};
        CHECK(draftgate_start(sampler, 0, &request, NULL, stream));
        CHECK(cuGraphLaunch(step, stream));
        CHECK(cuStreamSynchronize(stream));
        CHECK(cuMemcpyDtoH_v2(&host, card, sizeof host));
        CHECK(host.error);
        printf("%d %d\n", host.tokens[0], host.tokens[1]);
    }
    CHECK(draftgate_close(sampler));
    CHECK(cuCtxGetCurrent(&current));
    CHECK(current != context);
    return 0;
}
