package rowop

import "github.com/draftgate/draftgate/kernels"

// CheckPlace returns an error, which calls the row what, unless the named device can read it.
func CheckPlace(what string, row kernels.Row, device string) *kernels.Error {
	switch {
	case row.Device() == "":
		return nil
	case row.Device() != device:
		return kernels.Errorf(kernels.DeviceFailed, "%s lies in the memory of %s, which %s cannot read",
			what, row.Device(), device)
	case row.Len() < 0 || row.Addr() == 0 || row.Addr()%uint64(row.Type().Size()) != 0:
		return kernels.Errorf(kernels.BadShape, "%s has %d elements at address %#x, expected an address aligned for %v",
			what, row.Len(), row.Addr(), row.Type())
	}
	return nil
}
