// One bug for each check of the emulator. Without an argument this lists what each must be reported as;
// with a number it runs one.
#include <cstdio>
#include <cstdlib>

#include "kernel_operator.h"

using namespace AscendC;

extern "C" {
int aclrtSetDevice(int32_t);
int aclrtResetDevice(int32_t);
int aclrtCreateStream(void **);
int aclrtDestroyStream(void *);
int aclrtSynchronizeStream(void *);
int aclrtMalloc(void **, size_t, int);
int aclrtFree(void *);
int aclrtMallocHost(void **, size_t);
int aclrtFreeHost(void *);
int aclrtMemcpyAsync(void *, size_t, const void *, size_t, int, void *);
}

namespace {
void *stream;
void *memory;

// Core is the parts of a correct kernel, over 256 bytes of global memory.
struct Core {
    Core() {
        pipe.InitBuffer(in, 1, 512);
        pipe.InitBuffer(out, 1, 512);
        pipe.InitBuffer(spare, 1024);
        pipe.InitBuffer(bits, 64);
        global.SetGlobalBuffer(static_cast<float *>(memory));
        x = spare.Get<float>();
        Duplicate(x, 1.0f, 128);
        Duplicate(bits.Get<uint16_t>(), uint16_t{1}, 32);
    }
    void Read(uint32_t count) {
        auto local = in.AllocTensor<float>();
        DataCopy(local, global, count);
        in.EnQue(local);
        local = in.DeQue<float>();
        in.FreeTensor(local);
    }
    void Write() {
        auto local = out.AllocTensor<float>();
        Duplicate(local, 0.0f, 8);
        out.EnQue(local);
        local = out.DeQue<float>();
        DataCopy(global, local, 8);
        out.FreeTensor(local);
    }
    // Compact keeps 4 of 64 elements.
    void Compact(const LocalTensor<float> &to, bool counterMode) {
        uint64_t kept = 0;
        GatherMask(to, x, bits.Get<uint32_t>(), counterMode, 64, {1, 1, 8, 8}, kept);
    }
    void GatherAt(const LocalTensor<float> &to, uint32_t offset) {
        bits.Get<uint32_t>().SetValue(0, offset);
        Gather(to, x, bits.Get<uint32_t>(), 0, 1);
    }
    TPipe pipe;
    TQue<TPosition::VECIN, 1> in;
    TQue<TPosition::VECOUT, 1> out;
    TBuf<TPosition::VECCALC> spare, bits;
    GlobalTensor<float> global;
    LocalTensor<float> x;
};

template <typename Bug>
void OnCores(uint32_t blocks, Bug bug) {
    emulator::Launch(stream, blocks, [=] {
        Core c;
        bug(c);
    });
    aclrtSynchronizeStream(stream);
}

#define KERNEL(...) [] { OnCores(1, [](Core &c) { __VA_ARGS__; }); }
constexpr SELMODE kMode = SELMODE::VSEL_TENSOR_SCALAR_MODE;

const struct {
    const char *report;
    void (*run)();
} bugs[] = {
    {"no bug", KERNEL(c.Read(64); c.Write())},
    {"not aligned to 32 bytes", KERNEL(Adds(c.x[1], c.x[1], 1.0f, 8))},
    {"more than 184 KiB", KERNEL(TBuf<TPosition::VECCALC> big; c.pipe.InitBuffer(big, 183 << 10))},
    {"more than 64 buffers", KERNEL(c.pipe.InitBuffer(c.in, 61, 32))},
    {"overruns its buffer", KERNEL(Duplicate(c.x, 0.0f, 257))},
    {"a count of 0", KERNEL(Duplicate(c.x, 0.0f, 0))},
    {"overlap in part", KERNEL(Adds(c.x[8], c.x, 1.0f, 16))},
    {"Adds: the 910B lacks", KERNEL(auto b = c.x.ReinterpretCast<bfloat16_t>(); Adds(b, b, bfloat16_t{}, 8))},
    {"Select: the 910B lacks",
     KERNEL(auto b = c.x.ReinterpretCast<bfloat16_t>();
            Select(b, c.bits.Get<uint8_t>(), b, bfloat16_t{}, kMode, 8))},
    {"Select's mask: the 910B lacks", KERNEL(Select(c.x, c.bits.Get<int32_t>(), c.x, 0.0f, kMode, 8))},
    {"reuse the first bits", KERNEL(Select(c.x, c.bits.Get<uint8_t>(), c.x, 0.0f, SELMODE::VSEL_CMPMASK_SPR, 8))},
    {"this round mode", KERNEL(Cast(c.x.ReinterpretCast<int32_t>(), c.x, RoundMode::CAST_NONE, 8))},
    {"beyond the integer type",
     KERNEL(c.x.SetValue(0, 1e10f);
            Cast(c.x.ReinterpretCast<int32_t>(), c.x, RoundMode::CAST_RINT, 8))},
    {"remainder of 32 bytes", KERNEL(c.Read(9))},
    {"remainder of 256 bytes", KERNEL(CompareScalar(c.bits.Get<uint8_t>(), c.x, 0.0f, CMPMODE::GE, 72))},
    {"NaN is not promised", KERNEL(c.x.SetValue(3, NAN); ReduceMax(c.x[192], c.x, c.x[128], 64, false))},
    {"work tensor overlaps the source", KERNEL(ReduceSum(c.x[192], c.x, c.x[32], 64))},
    {"the mode does not fit", KERNEL(Select(c.x, c.bits.Get<uint8_t>(), c.x, c.x, kMode, 8))},
    {"CompareScalar: the 910B lacks",
     KERNEL(CompareScalar(c.bits.Get<uint8_t>(), c.x.ReinterpretCast<int32_t>(), 0, CMPMODE::GE, 64))},
    {"ShiftLeft: the 910B lacks",
     KERNEL(auto w = c.x.ReinterpretCast<uint8_t>();
            ShiftLeft(w, w, uint8_t{1}, 8))},
    {"And: the 910B lacks", KERNEL(auto w = c.x.ReinterpretCast<int32_t>(); And(w, w, w, 8))},
    {"GatherMask: the destination overlaps", KERNEL(c.Compact(c.x, true))},
    {"only one dense repeat", KERNEL(c.Compact(c.x[128], false))},
    {"GetValue: reads unified buffer", KERNEL(c.Compact(c.x[64], true); c.x.GetValue(64 + 4))},
    {"offset is not aligned", KERNEL(c.GatherAt(c.x[64], 2))},
    {"Gather: an operand overruns", KERNEL(c.GatherAt(c.x[64], 1024))},
    {"Gather: the destination overlaps", KERNEL(c.GatherAt(c.x, 0))},
    {"nothing wrote", KERNEL(Adds(c.x, c.x, 1.0f, 129))},
    {"no free buffer", KERNEL(c.in.AllocTensor<float>(); c.in.AllocTensor<float>())},
    {"the queue is empty", KERNEL(c.in.DeQue<float>())},
    {"not newly allocated", KERNEL(auto t = c.in.AllocTensor<float>(); c.in.EnQue(t); c.in.EnQue(t))},
    {"another queue", KERNEL(c.out.EnQue(c.in.AllocTensor<float>()))},
    {"not been through its queue", KERNEL(auto t = c.in.AllocTensor<float>(); c.in.FreeTensor(t))},
    {"without freeing", KERNEL(c.in.AllocTensor<float>())},
    {"wrong side of its hand-off",
     KERNEL(auto t = c.in.AllocTensor<float>();
            DataCopy(t, c.global, 8);
            Adds(c.x, t, 0.0f, 8))},
    {"no queue's hand-off orders", KERNEL(DataCopy(c.global, c.x, 8))},
    {"overrun global memory", KERNEL(c.Read(72))},
    {"GlobalTensor::SetValue", KERNEL(c.global.SetValue(0, 1))},
    {"reads global memory that it writes", KERNEL(c.Write(); c.Read(8))},
    {"reads global memory that it writes", KERNEL(c.Write(); c.global.GetValue(0))},
    {"writes to global memory overlap", [] { OnCores(2, [](Core &c) { c.Write(); }); }},
    {"a launch of 0 blocks", [] { OnCores(0, [](Core &) {}); }},
    {"AddressSanitizer: stack-buffer-overflow",
     KERNEL(float few[2], *volatile past = few;
            past[2] = c.x.GetValue(0))},
    {"signed integer overflow", KERNEL(volatile int32_t most = INT32_MAX; c.x.SetValue(0, most + 1))},
    {"AddressSanitizer: SEGV", [] { *static_cast<volatile float *>(memory) = 1; }},
    {"bytes overrun global memory",
     [] {
         emulator::Launch(stream, 1, [] { Core().Read(8); });
         aclrtFree(memory);
         aclrtSynchronizeStream(stream);
     }},
    {"destroyed while work is pending",
     [] {
         emulator::Launch(stream, 1, [] {});
         aclrtDestroyStream(stream);
     }},
    {"not pinned", [] { aclrtMemcpyAsync(memory, 8, &stream, 8, 1, stream); }},
    {"freed while a copy was pending",
     [] {
         void *pinned;
         aclrtMallocHost(&pinned, 8);
         aclrtMemcpyAsync(memory, 8, pinned, 8, 1, stream);
         aclrtFreeHost(pinned);
         aclrtSynchronizeStream(stream);
     }},
    {"left at reset", [] { aclrtResetDevice(0); }},
};
}  // namespace

int main(int count, char **arguments) {
    if (count == 1) {
        for (auto &bug : bugs) puts(bug.report);
        return 0;
    }
    aclrtSetDevice(0);
    aclrtCreateStream(&stream);
    aclrtMalloc(&memory, 256, 0);
    bugs[atoi(arguments[1])].run();
}
