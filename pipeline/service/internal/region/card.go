package region

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Card names an accelerator. Either field may be empty.
type Card struct {
	// UUID is the same in every process.
	UUID string
	// Name has an ordinal, as in "cuda:0", which depends on the process's CUDA_VISIBLE_DEVICES.
	Name string
}

// candidates returns the indices of the stage's cards that may be the one a client means, likeliest first.
// A UUID leaves one. Without it, the card of the same name comes first, and the others follow.
func (c Card) candidates(stage []Card) ([]int, error) {
	if len(stage) == 0 {
		return nil, errors.New("the stage runs on no GPU, expected rows in host memory")
	}
	if c.UUID != "" {
		i := slices.IndexFunc(stage, c.hasUUIDOf)
		if i < 0 {
			return nil, fmt.Errorf("uuid is %.60q, expected one of the stage's cards: %s", c.UUID, describe(stage))
		}
		return []int{i}, nil
	}
	var order []int
	for i, card := range stage {
		if card.Name == c.Name {
			order = slices.Insert(order, 0, i)
		} else {
			order = append(order, i)
		}
	}
	return order, nil
}

// decorations are the parts of a UUID that nvidia-smi and PyTorch spell differently.
var decorations = strings.NewReplacer("gpu-", "", "mig-", "", "-", "")

func (c Card) hasUUIDOf(other Card) bool {
	digits := func(uuid string) string { return decorations.Replace(strings.ToLower(uuid)) }
	return other.UUID != "" && digits(c.UUID) == digits(other.UUID)
}

func describe(cards []Card) string {
	var names []string
	for _, card := range cards {
		if card.UUID == "" {
			names = append(names, card.Name+" has none")
		} else {
			names = append(names, card.Name+" is "+card.UUID)
		}
	}
	return strings.Join(names, ", ")
}
