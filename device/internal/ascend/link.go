package ascend

import (
	"github.com/draftgate/draftgate/device/internal/staging"
)

// link is the [staging.Link] by which host data reaches the device on a stream.
type link struct{ stream }

// Pinned is false, as ACL copies quickly only from memory that it allocated.
func (l *link) Pinned([]byte) (uint64, bool) { return 0, false }

// Start joins copies that lie end to end, as each is a call. They may be as far apart as alignment puts them: such a gap
// belongs to nothing else.
func (l *link) Start(copies []staging.Copy) error {
	for len(copies) > 0 {
		joined := copies[0]
		copies = copies[1:]
		for len(copies) > 0 {
			next := copies[0]
			offset := uint64(roundUp(int(joined.Bytes), staging.Align))
			if next.To != joined.To+offset || next.From != joined.From+offset {
				break
			}
			joined.Bytes = offset + next.Bytes
			copies = copies[1:]
		}
		if err := l.startUpload(joined.To, uintptr(joined.From), int(joined.Bytes)); err != nil {
			return err
		}
	}
	return nil
}
