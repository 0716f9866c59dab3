package cuda

import (
	"errors"
	"unsafe"
)

// lanes are streams on which the parts of a large call run side by side. The card can then start on the first part while
// the host packs the next, and no part waits for the longest round of the one before. Its methods need the context to be current.
type lanes struct {
	main *stream
	ids  [partsInFlight]uintptr
	// caughtUp is an event on the main stream, which copies the host rows.
	caughtUp uintptr
	args     [3]uintptr
}

func (l *lanes) open(main *stream) error {
	l.main = main
	for i := range l.ids {
		if err := main.call(main.createStream, uintptr(unsafe.Pointer(&l.ids[i])), streamNonBlocking); err != nil {
			return err
		}
	}
	return main.call(main.createEvent, uintptr(unsafe.Pointer(&l.caughtUp)), eventWithoutTiming)
}

func (l *lanes) close() error {
	err := errors.Join(l.wait(), l.main.release(l.main.destroyEvent, l.caughtUp))
	for _, id := range l.ids {
		err = errors.Join(err, l.main.release(l.main.destroyStream, id))
	}
	return err
}

// followMain makes the next work on a lane wait for all that the main stream has been given.
func (l *lanes) followMain(lane uintptr) error {
	s := l.main
	l.args = [...]uintptr{l.caughtUp, s.id[0], 0}
	if err := s.check(s.recordEvent.name, s.recordEvent.status(l.args[:2])); err != nil {
		return err
	}
	l.args = [...]uintptr{lane, l.caughtUp, 0}
	return s.check(s.followEvent.name, s.followEvent.status(l.args[:]))
}

// wait returns once all the lanes are idle.
func (l *lanes) wait() (err error) {
	for _, id := range l.ids {
		if id != 0 {
			err = errors.Join(err, l.main.call(l.main.waitStream, id))
		}
	}
	return err
}
