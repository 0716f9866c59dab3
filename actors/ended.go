package actors

import (
	"container/list"

	"github.com/draftgate/draftgate/config"
)

const (
	// rememberedStarts is how many more requests may start before an ended one is forgotten.
	// Counting starts, which happen in the order of arrival, keeps timing out of it.
	rememberedStarts = 1 << 14
	// rememberedBytes bounds the settings and histories that are kept so that a request's last round can be resent.
	rememberedBytes = int64(64 * config.MiB)
)

func isForgotten(p *progress, starts uint64) bool {
	return p.status == ended && starts > p.starts+rememberedStarts
}

// endedRequests remembers the requests that have ended and have no actor. The directory's lock guards it.
type endedRequests struct {
	byID map[string]*list.Element
	// order holds *endedRequest, oldest first.
	order list.List
	// oldestWhole is the first element that has not given up its requests' memory, and bytes is what the rest hold.
	oldestWhole *list.Element
	bytes       int64
}

type endedRequest struct {
	id string
	progress
}

func (e *endedRequests) add(id string, p *progress) {
	if e.byID == nil {
		e.byID = map[string]*list.Element{}
	}
	added := e.order.PushBack(&endedRequest{id, *p})
	e.byID[id] = added
	e.bytes += p.bytes
	if e.oldestWhole == nil {
		e.oldestWhole = added
	}
	for e.bytes > rememberedBytes {
		oldest := e.oldestWhole.Value.(*endedRequest)
		e.bytes -= oldest.bytes
		oldest.bytes = 0
		oldest.before, oldest.request = nil, nil
		e.oldestWhole = e.oldestWhole.Next()
	}
}

// take removes an id, and returns what was known of it.
func (e *endedRequests) take(id string) progress {
	element := e.byID[id]
	if element == nil {
		return progress{}
	}
	if e.oldestWhole == element {
		e.oldestWhole = element.Next()
	}
	delete(e.byID, id)
	taken := e.order.Remove(element).(*endedRequest)
	e.bytes -= taken.bytes
	return taken.progress
}

func (e *endedRequests) forgetOld(starts uint64) {
	for e.order.Len() > 0 {
		oldest := e.order.Front().Value.(*endedRequest)
		if !isForgotten(&oldest.progress, starts) {
			return
		}
		e.take(oldest.id)
	}
}
