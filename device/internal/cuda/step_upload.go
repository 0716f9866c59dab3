package cuda

import (
	"errors"
	"unsafe"
)

// uploadPageBytes holds the records and prompts of many requests.
const uploadPageBytes = 1 << 20

// uploader copies to the card in the order of a stream, and never waits for it. The driver
// promises that only for pinned memory, so the bytes stay in pinned pages until they have been copied.
type uploader struct {
	gpu *gpu
	// The last page is the one being filled. The first is the one that was filled longest ago.
	pages []*uploadPage
}

type uploadPage struct {
	memory []byte
	used   int
	// copied is an event that follows the last copy from the page.
	copied uintptr
}

// upload needs the context to be current.
func (u *uploader) upload(addr uint64, data []byte, stream uintptr) error {
	g := u.gpu
	for len(data) > 0 {
		page, err := u.pageWithRoom()
		if err != nil {
			return err
		}
		staged := page.memory[page.used:]
		bytes := copy(staged, data)
		page.used += bytes
		if err := g.call(g.upload, uintptr(addr), uintptr(unsafe.Pointer(&staged[0])), uintptr(bytes), stream); err != nil {
			return err
		}
		if err := g.call(g.recordEvent, page.copied, stream); err != nil {
			return err
		}
		addr += uint64(bytes)
		data = data[bytes:]
	}
	return nil
}

func (u *uploader) pageWithRoom() (*uploadPage, error) {
	if len(u.pages) == 0 {
		return u.addPage()
	}
	if last := u.pages[len(u.pages)-1]; last.used < len(last.memory) {
		return last, nil
	}
	oldest := u.pages[0]
	status := u.gpu.queryEvent.status([]uintptr{oldest.copied})
	if status == errNotReady {
		return u.addPage()
	}
	if status != 0 {
		return nil, u.gpu.check(u.gpu.queryEvent.name, status)
	}
	oldest.used = 0
	u.pages = append(u.pages[1:], oldest)
	return oldest, nil
}

func (u *uploader) addPage() (*uploadPage, error) {
	g := u.gpu
	var memory *byte
	if err := g.call(g.allocHost, uintptr(unsafe.Pointer(&memory)), uploadPageBytes, hostPortableAndMapped); err != nil {
		return nil, err
	}
	page := &uploadPage{memory: unsafe.Slice(memory, uploadPageBytes)}
	if err := g.call(g.createEvent, uintptr(unsafe.Pointer(&page.copied)), eventWithoutTiming); err != nil {
		return nil, errors.Join(err, g.call(g.freeHost, uintptr(unsafe.Pointer(memory))))
	}
	u.pages = append(u.pages, page)
	return page, nil
}

// close is for when the copies are done.
func (u *uploader) close() (err error) {
	g := u.gpu
	for _, page := range u.pages {
		err = errors.Join(err, g.call(g.destroyEvent, page.copied), g.call(g.freeHost, uintptr(unsafe.Pointer(&page.memory[0]))))
	}
	u.pages = nil
	return err
}
