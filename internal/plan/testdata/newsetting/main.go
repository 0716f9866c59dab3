// Command newsetting prints what each device makes of a setting that was added to kernels.Settings and nowhere else.
package main

import (
	"fmt"
	"log"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

func main() {
	off, on := kernels.NewRequest(1), kernels.NewRequest(1)
	on.Settings.TypicalP = 0.5
	logits := []kernels.Row{kernels.Float32Row([]float32{0, 99})}
	for _, name := range device.Names(nil) {
		d, err := device.Open(name, device.Options{})
		if err != nil {
			log.Fatal(err)
		}
		verdicts := make([]kernels.Verdict, 2)
		if err := d.Verify([]kernels.Round{{Request: off, Logits: logits}, {Request: on, Logits: logits}}, verdicts); err != nil {
			log.Fatal(err)
		}
		drafts := make([]kernels.Draft, 1)
		if err := d.Draft([]kernels.DraftInput{{Request: on, Logits: logits[0]}}, drafts); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s off: %v, on: %v, drafting: %v\n", name, verdicts[0].Tokens, verdicts[1].Err, drafts[0].Err)
	}
}
