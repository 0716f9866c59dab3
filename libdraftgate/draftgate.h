/* draftgate: the verification step of speculative decoding, inside an engine's own process.
 *
 * A sampler holds numbered slots, one for each live request. Start a request in a slot, and then for each
 * step of decoding call draftgate_draft for every depth of drafts, and draftgate_verify once. A request's
 * settings, random generator and history live in its slot, and advance there. docs/c.md is the guide.
 *
 * Memory.  Every array lies in the memory of the sampler's device. The structs that describe them, and all of a
 *          draftgate_request, are the host's, and may be reused as soon as the call returns.
 * Streams. On an accelerator a call only enqueues its work on the stream that it is given: a CUstream,
 *          cudaStream_t or aclrtStream. The arrays must stay as they are until that work has run. On the CPU
 *          the stream is ignored, and the work is done when the call returns.
 * Threads. A sampler takes one call at a time, from any thread. One that overlaps another is refused.
 * Forks.   A child that was forked after the library was loaded cannot use it, and its calls are refused.
 *          The library cannot be unloaded.
 */
#ifndef DRAFTGATE_H
#define DRAFTGATE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of this header's structs and functions. A later library goes on serving every earlier version. */
#define DRAFTGATE_ABI_VERSION 1

/* The outcome of a call, and in an array of errors that of one round. A call that fails has done nothing. */
typedef int32_t draftgate_status;
enum {
    DRAFTGATE_OK = 0,
    /* Arrays do not fit together, a round lies outside them, or its parents are no tree. */
    DRAFTGATE_BAD_SHAPE = 1,
    /* A setting or an id is out of range, or a needed row holds NaN or +inf, or is a q without mass. */
    DRAFTGATE_BAD_VALUE = 2,
    /* A needed row has no legal token. */
    DRAFTGATE_NO_TOKEN_ALLOWED = 3,
    /* The slot is out of range, or was never started. */
    DRAFTGATE_UNKNOWN_REQUEST = 4,
    /* A round has more drafts, or a list more entries, than the limit. */
    DRAFTGATE_TOO_LARGE = 5,
    /* An earlier round of the same step has this slot. */
    DRAFTGATE_OUT_OF_ORDER = 6,

    /* The others are for calls alone. */

    /* The device is absent, has failed, or cannot do this. */
    DRAFTGATE_DEVICE_FAILED = 100,
    /* A null pointer, a closed sampler, overlapping calls, a forked child, or an unknown version. */
    DRAFTGATE_MISUSE = 101
};

/* Returns the latest DRAFTGATE_ABI_VERSION that the library serves. */
uint32_t draftgate_abi_version(void);

/* Says why this thread's latest call that failed did so. The text lasts until the thread's next call. */
const char *draftgate_last_error(void);

/* ---- Arrays ---- */

enum {
    DRAFTGATE_FLOAT32 = 1,
    DRAFTGATE_FLOAT16 = 2,
    DRAFTGATE_BFLOAT16 = 3,
    DRAFTGATE_INT32 = 4,
    DRAFTGATE_INT64 = 5
};

/* A view of a matrix. A vector is a matrix of width 1. An array that is all zeros is absent.
 * "Integers" below are int32 or int64, and "floats" are any of the three float types. */
typedef struct draftgate_array {
    /* The first element, aligned for its type. Results are written through it. */
    const void *data;
    /* The elements of a row are adjacent. */
    int64_t rows, width;
    /* From the start of one row to the next, in elements. In an input it may be 0, for one row that serves all. */
    int64_t stride;
    uint32_t type;
} draftgate_array;

/* Returns the view of a matrix whose rows follow one another without a gap. */
static inline draftgate_array draftgate_matrix(const void *data, uint32_t type, int64_t rows, int64_t width) {
    draftgate_array array = {data, rows, width, width, type};
    return array;
}

static inline draftgate_array draftgate_vector(const void *data, uint32_t type, int64_t length) {
    return draftgate_matrix(data, type, length, 1);
}

/* ---- Samplers ---- */

/* A handle, which is never 0 and never used again once it is closed. */
typedef uint64_t draftgate_sampler;

typedef struct draftgate_config {
    /* Set this to DRAFTGATE_ABI_VERSION. */
    uint32_t abi_version;
    /* How many cores the CPU uses, or 0 for all. */
    int32_t threads;
    /* "cpu", "cuda:N" or "ascend:N". */
    const char *device;
    /* How many requests can be live, up to 65,536. A sampler without slots serves draftgate_apply_bitmask alone. */
    int64_t slots;
    /* The number of tokens. Rows may be wider, and the columns beyond are padding. */
    int64_t vocab_size;
    /* The most drafts in one round, up to 256. A step without parents takes at most 64. */
    int64_t max_drafts;
} draftgate_config;

/* Opens the device, and allocates all the memory that steps need. */
draftgate_status draftgate_open(const draftgate_config *config, draftgate_sampler *sampler);

/* Waits for the work that was enqueued, and frees the sampler. */
draftgate_status draftgate_close(draftgate_sampler sampler);

/* ---- Requests ---- */

/* The whole random state of a request. */
typedef struct draftgate_generator {
    uint64_t seed;
    /* These count the sampled rounds that had drafts, and those that had none. */
    uint64_t draft_rounds, plain_rounds;
} draftgate_generator;

/* A request that is all zeros has the default settings and a random seed. */
typedef struct draftgate_request {
    /* A JSON object of the settings in docs/formats.md, such as {"seed": 7, "top_p": 0.9, "logit_bias": {"13": -5}}.
     * Write -inf as "-Infinity". An unknown name is refused. */
    const char *settings;
    /* The prompt, which only repetition_penalty looks at. With a length of 0, a state keeps its own. */
    const int32_t *prompt_tokens;
    size_t prompt_length;
    /* Tokens that are in the output already, as after a preemption. */
    const int32_t *append_tokens;
    size_t append_length;
    /* The state column of a stage's verdict. The request goes on from there, and the fields above change it. */
    const uint8_t *state;
    size_t state_bytes;
    /* Where the request's draws stand, from draftgate_get_generator. */
    const draftgate_generator *generator;
    /* If this is not 0, both counters are raised to the length of the output. Every round emitted a token, so the
     * request repeats none of its earlier draws, and nobody has had to wait for its generator. */
    uint32_t resumed;
} draftgate_request;

/* The room that a request's log-probabilities take in the results of draftgate_verify. */
typedef struct draftgate_room {
    /* The width of top_tokens, or -1 if the request asks for no log-probabilities. */
    int32_t alternatives;
    /* The width of chosen_logprobs. */
    int32_t chosen;
} draftgate_room;

/* Replaces what a slot holds, in the order of the stream and without waiting for it. Room may be NULL. */
draftgate_status draftgate_start(draftgate_sampler sampler, int64_t slot, const draftgate_request *request,
                                 draftgate_room *room, void *stream);

/* Waits for the stream, and says where a slot's draws stand. */
draftgate_status draftgate_get_generator(draftgate_sampler sampler, int64_t slot, draftgate_generator *generator,
                                         void *stream);

/* ---- Steps ----
 *
 * A step has R rounds, at most as many as there are slots. A round that fails has its status in the
 * array of errors, has no tokens, and changes nothing. The other rounds go on, and the call succeeds. */

/* A slot of -1 marks a round that only pads the batch, and a draft of -1 one that was not made. */
enum { DRAFTGATE_NONE = -1 };

/* Samples the next draft of each round. It changes no slot, and a slot may appear in several rounds. */
typedef struct draftgate_draft_call {
    draftgate_array slots;          /* (R) integers */
    draftgate_array logits;         /* (R, width) floats: the drafter's rows */
    draftgate_array earlier;        /* optional, (R, E) integers: the round's drafts so far */
    draftgate_array earlier_counts; /* optional, (R) integers: how many of those count. The default is E */
    draftgate_array parents;        /* optional, (R, E + 1) integers: those drafts' parents, and then the new one's */

    draftgate_array tokens; /* (R) integers, -1 where no draft was made. It may be a column of earlier's matrix */
    draftgate_array errors; /* optional, (R) int32 */
} draftgate_draft_call;

draftgate_status draftgate_draft(draftgate_sampler sampler, const draftgate_draft_call *call, void *stream);

/* Where entry i of round r lies in an array, if the round's first row of logits is row s. */
enum {
    /* At s - r + i: each round has one entry for each draft. */
    DRAFTGATE_BY_DRAFT = 0,
    /* One entry for each row of logits. Row i of q is at s + i. Draft i is at s + 1 + i, as in vLLM. */
    DRAFTGATE_BY_ROW = 1,
    /* For q alone, as vLLM keeps it: at slot * draft_rows_per_slot + i. */
    DRAFTGATE_BY_SLOT = 2
};

/* The values of finish. A slot whose output has ended emits nothing more. */
enum { DRAFTGATE_NOT_FINISHED = 0, DRAFTGATE_FINISH_STOP = 1, DRAFTGATE_FINISH_LENGTH = 2 };

/* Decides each round, and commits it to its slot. A round of K drafts has K + 1 rows of logits:
 * row 0 follows the accepted text, and row i + 1 follows draft i. */
typedef struct draftgate_verify_call {
    draftgate_array slots;          /* (R) integers */
    draftgate_array draft_counts;   /* (R) integers: each round's K. Give either this, */
    draftgate_array row_starts;     /* or (R + 1) integers: each round's first row, and the end of the last */
    draftgate_array drafts;         /* a vector of integers, in draft_layout. Optional if no round has any */
    draftgate_array parents;        /* optional, like drafts: each draft's parent within its round, or -1 */
    draftgate_array logits;         /* floats, at least vocab_size wide */
    draftgate_array mask;           /* optional, int32 for each row of logits: bit v % 32 of word v / 32 allows v */
    draftgate_array draft_rows;     /* optional, floats in draft_row_layout: q, which the drafts were sampled from */
    draftgate_array has_draft_rows; /* optional, (R) integers: 0 for a round whose drafts were not sampled */
    draftgate_array commit;         /* optional, (R) integers: 0 for a round that must not change its slot */
    uint32_t draft_layout, draft_row_layout;
    uint32_t draft_rows_per_slot;
    uint32_t draft_rows_are_probs; /* 0 if they are logits */

    /* Every element of each result that is given is written. The padding is -1, or -inf in floats. */

    draftgate_array tokens; /* (R, W) integers. A round fails whose drafts are more than W - 1 deep */
    draftgate_array counts; /* (R) int32: the number of tokens */
    draftgate_array errors; /* (R) int32 */
    draftgate_array path;   /* optional, (R, W) int32: the index of each accepted draft */
    draftgate_array finish; /* optional, (R) int32 */

    /* Without logprobs, none are computed. With it, a round fails whose slot needs more room than N or C. */

    draftgate_array logprobs;        /* optional, (R, W) float32 */
    draftgate_array ranks;           /* with logprobs, (R, W) int32 */
    draftgate_array top_tokens;      /* optional, (R * W, N) int32 */
    draftgate_array top_logprobs;    /* with top_tokens, (R * W, N) float32 */
    draftgate_array chosen_logprobs; /* optional, (R * W, C) float32: those of logprob_token_ids */
} draftgate_verify_call;

draftgate_status draftgate_verify(draftgate_sampler sampler, const draftgate_verify_call *call, void *stream);

/* Sets the logits that a mask forbids to -inf, in place. draftgate_verify reads masks itself, and does not need it. */
typedef struct draftgate_bitmask_call {
    draftgate_array logits; /* floats, of any width */
    draftgate_array mask;   /* int32: row i governs row i of the logits. Tokens beyond its words are forbidden */
    draftgate_array rows;   /* optional, integers: the rows to mask. An entry that is not a row of both is skipped */
} draftgate_bitmask_call;

draftgate_status draftgate_apply_bitmask(draftgate_sampler sampler, const draftgate_bitmask_call *call, void *stream);

#ifdef __cplusplus
}
#endif

#endif
