package ascend

import (
	"cmp"
	"unsafe"
)

// stream runs copies and kernels in order. It is the device's own, or a caller's. Its methods need the context to be current.
type stream struct {
	*npu
	// id is ACL's handle. 0 is the context's default stream.
	id uintptr
}

// launchOn queues a kernel that has so many items to share among the cores. With none it does nothing.
func launchOn[Argument any](s stream, kernel function, items int, argument *Argument) error {
	if items == 0 {
		return nil
	}
	return s.launch(kernel, uintptr(min(items, s.cores)), s.id, uintptr(unsafe.Pointer(argument)))
}

// overRecords queues a row kernel that gives each record to one core.
func (s stream) overRecords(kernel function, batch batchArgument) error {
	return launchOn(s, kernel, int(batch.count), &batch)
}

// overTiles queues a row kernel that shares out the tiles of all the records.
func (s stream) overTiles(kernel function, batch batchArgument) error {
	return launchOn(s, kernel, int(batch.count)*int(batch.tiles), &batch)
}

// summarise queues the passes that find each law's best value and cut-off. Only top-p needs the second.
func (s stream) summarise(laws batchArgument, topP bool) error {
	if err := s.overTiles(s.kernels.surveyTiles, laws); err != nil {
		return err
	}
	if topP {
		if err := s.overTiles(s.kernels.weighRemainders, laws); err != nil {
			return err
		}
	}
	return s.overRecords(s.kernels.summariseRows, laws)
}

// pick queues the passes that find each job's total and token. The first is needed unless all have their totals.
func (s stream) pick(jobs batchArgument, totals bool) error {
	if totals {
		if err := s.overTiles(s.kernels.totalTiles, jobs); err != nil {
			return err
		}
	}
	return s.overRecords(s.kernels.pickTokens, jobs)
}

// startUpload queues a copy from pinned memory.
func (s stream) startUpload(to uint64, from uintptr, bytes int) error {
	return s.call(s.copyAsync, uintptr(to), uintptr(bytes), from, uintptr(bytes), hostToDevice, s.id)
}

// startDownload queues a copy that fills pinned memory.
func (s stream) startDownload(pinned []byte, from uint64) error {
	bytes := uintptr(len(pinned))
	return s.call(s.copyAsync, hostAddr(pinned), bytes, uintptr(from), bytes, deviceToHost, s.id)
}

// download fills pinned memory once the stream's work is done.
func (s stream) download(pinned []byte, from uint64) error {
	return cmp.Or(s.startDownload(pinned, from), s.Wait())
}

// Wait returns once the stream is idle.
func (s stream) Wait() error { return s.call(s.waitStream, s.id) }
