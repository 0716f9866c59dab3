package device_test

import (
	"fmt"
	"log"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// The same seed prints the same tokens on every device.
func ExampleDevice_Verify() {
	dev, err := device.Open(device.Auto, device.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	request := kernels.NewRequest(7)
	request.Settings.Temperature, request.Settings.TopP = 0.8, 0.95

	// Two drafts over a vocabulary of four: the target has three rows, the drafter two.
	logits := kernels.Matrix{Rows: 3, Width: 4, Data: kernels.Float32Row([]float32{
		0.1, 3.0, 0.5, -1,
		2.0, 0.3, 2.2, 0.0,
		0.0, 0.0, 1.0, 4.0,
	})}
	probs := kernels.Matrix{Rows: 2, Width: 4, Data: kernels.Float32Row([]float32{
		0.1, 0.7, 0.1, 0.1,
		0.2, 0.1, 0.6, 0.1,
	})}
	rounds := []kernels.Round{{
		Request:    request,
		Drafts:     []int32{1, 2},
		Logits:     logits.AppendRows(nil),
		DraftProbs: probs.AppendRows(nil),
		// The grammar forbids token 2 in the second position.
		Mask: []kernels.Row{{}, kernels.MaskRow([]int32{0b1011}), {}},
	}}

	verdicts := make([]kernels.Verdict, len(rounds)) // Keep this for the next step.
	if err := dev.Verify(rounds, verdicts); err != nil {
		fmt.Println("the device failed:", err)
		return
	}
	verdict := &verdicts[0]
	request.Commit(verdict)
	fmt.Println(verdict.Tokens, verdict.Accepted(), verdict.Err)
	// Output: [1 0] 1 <nil>
}

func ExampleDevice_ApplyBitmask() {
	dev, err := device.Open("cpu", device.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	logits := []float32{1, 2, 3, 4}
	err = dev.ApplyBitmask(
		kernels.Matrix{Data: kernels.Float32Row(logits), Rows: 1, Width: 4},
		kernels.Matrix{Data: kernels.MaskRow([]int32{0b0110}), Rows: 1, Width: 1},
	)
	fmt.Println(logits, err)
	// Output: [-Inf 2 3 -Inf] <nil>
}
