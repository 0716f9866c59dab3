// Package ascend holds the AscendC source of the row kernels, which the NPU's
// host compiles at first use. To verify rounds, use package device.
package ascend

import (
	"embed"
	"io/fs"
)

//go:embed *.asc *.h
var source embed.FS

// Source returns the files. The one to compile is kernels.asc.
func Source() fs.FS { return source }
