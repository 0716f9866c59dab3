package ascend

import "github.com/draftgate/draftgate/kernels/rowop"

// WithRowDevice opens NPU 0, and gives the body a function that runs work on its row operations as one call.
func WithRowDevice(body func(call func(work func(rowop.Device) error) error)) error {
	opened, err := Open(0)
	if err != nil {
		return err
	}
	n := opened.(*npu)
	body(func(work func(rowop.Device) error) error {
		return n.inContext(func() error {
			_, err := n.runner.area.Use(func() error { return work(&n.runner) })
			return err
		})
	})
	return n.Close()
}
