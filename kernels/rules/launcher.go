package rules

import (
	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/sparse"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// launcher gathers the jobs of all the tasks of a call, and runs them.
type launcher struct {
	// name is the device's, and features are those that it declared.
	name     string
	device   rowop.Device
	features rowop.Features
	// onDevice is the device's next batch. OnHost has the jobs that need a feature which the device lacks.
	onDevice, onHost rowop.Batch
	plain            rowop.Plain
	sparse           *sparse.Kernels

	// now is the last ticket whose job has run.
	now ticket
	// slots counts the laws that were queued in this call.
	slots   int
	buffers editBuffers
}

// ticket says in which launch a job runs. The zero ticket is that of a job which was never queued.
type ticket int

func (l *launcher) init(name string, device rowop.Device) {
	l.name = name
	l.device = device
	if extended, ok := device.(rowop.Extended); ok {
		l.features = extended.Features()
	}
	// A CPU device that was held to one instruction set keeps to it for sparse rows too.
	set := ""
	if cpu, ok := device.(interface{ InstructionSet() string }); ok {
		set = cpu.InstructionSet()
	}
	l.sparse = sparse.New(set)
}

func (l *launcher) reset() {
	l.onDevice.Reset()
	l.onHost.Reset()
	l.buffers.reset()
	l.now = 1
	l.slots = 0
}

// next is the ticket of a job that is queued now.
func (l *launcher) next() ticket { return l.now + 1 }

func (l *launcher) done(t ticket) bool { return t != 0 && t <= l.now }

func (l *launcher) launch() error {
	if !l.onDevice.Empty() {
		if err := l.device.Run(&l.onDevice); err != nil {
			return err
		}
		l.onDevice.Reset()
	}
	if !l.onHost.Empty() {
		if err := l.plain.Run(&l.onHost); err != nil {
			return err
		}
		l.onHost.Reset()
	}
	l.now++
	return nil
}

// batchFor returns where the jobs of a task go. A device keeps what it learns of a law for the
// law's later jobs, so all of a task's jobs go to the host if the device lacks what one needs.
func (l *launcher) batchFor(needs plan.Features, method plan.Method, rows ...[]kernels.Row) (*rowop.Batch, *kernels.Error) {
	var lacking string
	switch {
	case method == plan.Race && l.features&rowop.Races == 0:
		lacking = "the rule invariant"
	case needs&plan.FilterOrders != 0 && l.features&rowop.FilterOrders == 0:
		lacking = "this filter_order"
	default:
		return &l.onDevice, nil
	}
	for _, some := range rows {
		for _, row := range some {
			if row.Device() != "" && !row.IsSparse() {
				return nil, kernels.Errorf(kernels.DeviceFailed, "%s cannot run %s on rows in its own memory", l.name, lacking)
			}
		}
	}
	return &l.onHost, nil
}

// checkIDs tests the ids of a sparse row.
func (l *launcher) checkIDs(column string, i int, row *kernels.Row, vocab int) *kernels.Error {
	id, found := l.sparse.FirstBadID(row.IDs(), vocab)
	if !found {
		return nil
	}
	if err := kernels.CheckTokens(column, vocab, id); err != nil {
		return err
	}
	return kernels.Errorf(kernels.BadValue, "%s row %d holds %d twice, expected each id once", column, i, id)
}
