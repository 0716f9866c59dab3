package ascend

import (
	"fmt"

	"github.com/draftgate/draftgate/device/internal/backend"
)

var errNoCANN = fmt.Errorf("%w: CANN runs only on Linux", backend.ErrNoDriver)

func openLibrary(string, bool) (uintptr, error) { return 0, errNoCANN }

func findSymbol(uintptr, string) (uintptr, error) { return 0, errNoCANN }
