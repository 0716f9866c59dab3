package ascend

import (
	"errors"
	"math/bits"
	"unsafe"
)

// leastParcelBytes is the size of the smallest parcel. The others are powers of two too.
const leastParcelBytes = 4096

// uploader writes many small pieces of device memory in the order of a stream, and does not wait for it.
//
// The pieces cross in one copy, and a kernel puts each in its place. Until the stream has come to them, they lie in a
// parcel that nothing else may use, so an upload takes a new parcel if the oldest is still under way.
// Its methods need the context to be current.
type uploader struct {
	// data and pieces are the next upload. A piece's from is an offset in data, until that is sent.
	data   []byte
	pieces []pieceRecord
	// parcels has a queue for each size, in the order of their last use.
	parcels map[int][]*parcel
}

type parcel struct {
	addr   uint64
	pinned []byte
	// delivered is an event that completes once the parcel can be used again.
	delivered uintptr
}

func (u *uploader) begin() {
	u.data = u.data[:0]
	u.pieces = u.pieces[:0]
}

// add copies data, which is whole 32-bit words. No two pieces of one upload may overlap.
func (u *uploader) add(to uint64, data []byte) {
	if len(data) == 0 {
		return
	}
	u.pieces = append(u.pieces, pieceRecord{to: to, from: uint64(len(u.data)), bytes: uint64(len(data))})
	u.data = append(u.data, data...)
}

func (u *uploader) send(on stream) error {
	if len(u.pieces) == 0 {
		return nil
	}
	listBytes := len(u.pieces) * sizeOf[pieceRecord]()
	bytes := listBytes + len(u.data)
	p, err := u.takeParcel(on.npu, bytes)
	if err != nil {
		return err
	}
	list := unsafe.Slice((*pieceRecord)(unsafe.Pointer(&p.pinned[0])), len(u.pieces))
	for i, piece := range u.pieces {
		piece.from += p.addr + uint64(listBytes)
		list[i] = piece
	}
	copy(p.pinned[listBytes:], u.data)

	if err := on.startUpload(p.addr, hostAddr(p.pinned), bytes); err != nil {
		return err
	}
	// The copy is under way even if the launch is refused.
	err = on.overRecords(on.kernels.copyPieces, batchArgument{records: p.addr, count: uint32(len(list))})
	return errors.Join(err, on.call(on.recordEvent, p.delivered, on.id))
}

// takeParcel returns one that is free, and puts it at the end of its queue.
func (u *uploader) takeParcel(n *npu, bytes int) (*parcel, error) {
	size := max(leastParcelBytes, 1<<bits.Len(uint(bytes-1)))
	if u.parcels == nil {
		u.parcels = map[int][]*parcel{}
	}
	queue := u.parcels[size]
	if len(queue) > 0 {
		oldest := queue[0]
		var status int32
		if err := n.call(n.queryEvent, oldest.delivered, uintptr(unsafe.Pointer(&status))); err != nil {
			return nil, err
		}
		if status == eventComplete {
			u.parcels[size] = append(queue[1:], oldest)
			return oldest, nil
		}
	}
	fresh := new(parcel)
	if err := fresh.allocate(n, size); err != nil {
		return nil, errors.Join(err, fresh.free(n))
	}
	u.parcels[size] = append(queue, fresh)
	return fresh, nil
}

func (p *parcel) allocate(n *npu, bytes int) (err error) {
	p.addr, err = n.Alloc(bytes)
	if err != nil {
		return err
	}
	p.pinned, err = n.allocPinned(bytes)
	if err != nil {
		return err
	}
	return n.call(n.createEvent, uintptr(unsafe.Pointer(&p.delivered)), eventTracksProgress)
}

func (p *parcel) free(n *npu) error {
	err := errors.Join(n.Free(p.addr), n.freePinned(p.pinned))
	if p.delivered == 0 {
		return err
	}
	return errors.Join(err, n.call(n.destroyEvent, p.delivered))
}

// close needs every upload to have ended.
func (u *uploader) close(n *npu) error {
	var errs []error
	for _, queue := range u.parcels {
		for _, p := range queue {
			errs = append(errs, p.free(n))
		}
	}
	u.parcels = nil
	return errors.Join(errs...)
}
