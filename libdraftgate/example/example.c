/* Speculative decoding with two toy models, on the CPU. From the root of the repository:
 *
 *     go build -buildmode=c-shared -o bin/libdraftgate.so ./libdraftgate
 *     cc -I libdraftgate -o bin/example libdraftgate/example/example.c -L bin -ldraftgate -Wl,-rpath,'$ORIGIN'
 *     bin/example
 */
#include <stdio.h>
#include <stdlib.h>

#include "draftgate.h"

enum { VOCAB = 10, DRAFTS = 3 };

static void check(draftgate_status status) {
    if (status != DRAFTGATE_OK) {
        fprintf(stderr, "draftgate: %s\n", draftgate_last_error());
        exit(1);
    }
}

/* Both models like to count upwards. The target is surer of it than the drafter. */
static void run_model(float logits[VOCAB], int32_t previous, float sureness) {
    for (int token = 0; token < VOCAB; token++) {
        logits[token] = token == (previous + 1) % VOCAB ? sureness : 0;
    }
}

int main(void) {
    draftgate_config config = {
        .abi_version = DRAFTGATE_ABI_VERSION, .device = "cpu", .slots = 4, .vocab_size = VOCAB, .max_drafts = DRAFTS,
    };
    draftgate_sampler sampler;
    check(draftgate_open(&config, &sampler));

    const int32_t slot = 2;
    draftgate_request request = {.settings = "{\"seed\": 7, \"temperature\": 0.8, \"max_tokens\": 16}"};
    check(draftgate_start(sampler, slot, &request, NULL, NULL));

    /* The last token of the text, and then this round's drafts. */
    int32_t text[1 + DRAFTS] = {0};
    int32_t *drafts = &text[1];
    int32_t finish = DRAFTGATE_NOT_FINISHED;
    while (finish == DRAFTGATE_NOT_FINISHED) {
        float draft_logits[DRAFTS][VOCAB];
        for (int depth = 0; depth < DRAFTS; depth++) {
            run_model(draft_logits[depth], text[depth], 3);
            draftgate_draft_call call = {
                .slots = draftgate_vector(&slot, DRAFTGATE_INT32, 1),
                .logits = draftgate_matrix(draft_logits[depth], DRAFTGATE_FLOAT32, 1, VOCAB),
                .earlier = draftgate_matrix(drafts, DRAFTGATE_INT32, 1, depth),
                .tokens = draftgate_vector(&drafts[depth], DRAFTGATE_INT32, 1),
            };
            check(draftgate_draft(sampler, &call, NULL));
        }

        float logits[1 + DRAFTS][VOCAB];
        for (int row = 0; row <= DRAFTS; row++) {
            run_model(logits[row], text[row], 4);
        }
        const int32_t draft_count = DRAFTS;
        int32_t tokens[1 + DRAFTS], count, error;
        draftgate_verify_call call = {
            .slots = draftgate_vector(&slot, DRAFTGATE_INT32, 1),
            .draft_counts = draftgate_vector(&draft_count, DRAFTGATE_INT32, 1),
            .drafts = draftgate_vector(drafts, DRAFTGATE_INT32, DRAFTS),
            .logits = draftgate_matrix(logits, DRAFTGATE_FLOAT32, 1 + DRAFTS, VOCAB),
            .draft_rows = draftgate_matrix(draft_logits, DRAFTGATE_FLOAT32, DRAFTS, VOCAB),
            .tokens = draftgate_matrix(tokens, DRAFTGATE_INT32, 1, 1 + DRAFTS),
            .counts = draftgate_vector(&count, DRAFTGATE_INT32, 1),
            .errors = draftgate_vector(&error, DRAFTGATE_INT32, 1),
            .finish = draftgate_vector(&finish, DRAFTGATE_INT32, 1),
        };
        check(draftgate_verify(sampler, &call, NULL));
        if (error != DRAFTGATE_OK) {
            fprintf(stderr, "the round failed with status %d\n", error);
            return 1;
        }

        for (int i = 0; i < count; i++) {
            printf("%d%c", tokens[i], i == count - 1 ? '\n' : ' ');
        }
        text[0] = tokens[count - 1];
    }
    check(draftgate_close(sampler));
    return 0;
}
