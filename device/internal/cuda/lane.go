package cuda

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
	cudakernels "github.com/draftgate/draftgate/kernels/cuda"
)

const (
	// laneCount is how many launches of chains run at once, and laneChains the most chains in each.
	laneCount, laneChains = 8, 128
	// laneStagingBytes is the host data after which a lane takes no more chains.
	laneStagingBytes = 16 << 20
	laneBounceBytes  = 1 << 20
)

// lane verifies plain chains on a stream of its own, so that the card works on
// one share of a call while the host prepares the next. Its chains are all
// greedy or all sampled. Its methods need the context to be current.
type lane struct {
	stream
	reader chainReader
	// rounds holds the index in the call of each chain in records.
	rounds     []int
	records    [laneChains]chainRecord
	packed     []byte
	parameters chainsParameters
	widest     int
	greedy     bool
	// surveyed is set if all the rows are summarised at once, and clear if the chains are walked.
	surveyed bool
	// results is nil unless a launch is under way.
	results []uint64
}

func (l *lane) open(g *gpu) (err error) {
	if err := l.stream.open(g, laneBounceBytes); err != nil {
		return err
	}
	l.reader = chainReader{device: g.name, area: l.area}
	l.parameters.ledgers, err = g.Alloc(surveyedRounds * ledgerBytes)
	return err
}

func (l *lane) close() error {
	if l.gpu == nil {
		return nil
	}
	return errors.Join(l.stream.close(), l.release(l.free, uintptr(l.parameters.ledgers)))
}

// runLanes verifies the plain chains from the first round on, until the rounds
// or the lanes run out. It adds the other rounds to g.left, and returns where it stopped.
func (g *gpu) runLanes(rounds []kernels.Round, verdicts []kernels.Verdict, first int) (next int, err error) {
	left, used := len(g.left), 0
	faulted, err := staging.Guard(func() (err error) {
		next, err = g.fillLanes(rounds, first, &used)
		return err
	})
	for i := range used {
		l := &g.lanes[i]
		if faulted || err != nil {
			err = cmp.Or(err, l.Wait())
		} else {
			err = l.collect(rounds, verdicts)
		}
		err = cmp.Or(err, l.area.Reset(2*laneStagingBytes))
	}
	if faulted { // The rules find out whose memory has gone.
		for g.left, next = g.left[:left], first; next < len(rounds); next++ {
			g.left = append(g.left, next)
		}
	}
	return next, err
}

// fillLanes launches each lane as soon as it has its share, and counts the lanes that it has touched.
func (g *gpu) fillLanes(rounds []kernels.Round, next int, used *int) (int, error) {
	const sampled, greedy = 0, 1
	var filling [2]*lane
	share := laneShare(len(rounds) - next)
	for ; next < len(rounds); next++ {
		kind := sampled
		if request := rounds[next].Request; request != nil && request.Settings.IsGreedy() {
			kind = greedy
		}
		if filling[kind] == nil {
			if *used == laneCount {
				break
			}
			filling[kind] = g.lanes[*used].begin(kind == greedy)
			*used++
		}
		l := filling[kind]
		if !l.add(&rounds[next], next) {
			g.left = append(g.left, next)
		} else if len(l.rounds) == share || l.area.Placed() > laneStagingBytes {
			if err := l.submit(len(rounds)); err != nil {
				return next, err
			}
			filling[kind] = nil
		}
	}
	return next, cmp.Or(filling[sampled].submit(len(rounds)), filling[greedy].submit(len(rounds)))
}

func (l *lane) begin(greedy bool) *lane {
	p := &l.parameters
	l.rounds, l.results, l.widest, l.greedy, p.steps, p.sides = l.rounds[:0], nil, 0, greedy, 0, 1
	return l
}

// add takes a round if it is a plain chain.
func (l *lane) add(round *kernels.Round, index int) bool {
	record, p := &l.records[len(l.rounds)], &l.parameters
	if !l.reader.read(round, record) {
		return false
	}
	l.rounds, l.widest, p.steps = append(l.rounds, index), max(l.widest, int(record.width)), max(p.steps, record.drafts+1)
	if record.rule >= tokenRule {
		p.sides = 2
	}
	return true
}

// submit launches the lane's chains, if there is a lane and it has any, in a shape that suits the whole call's.
func (l *lane) submit(callRounds int) error {
	if l == nil || len(l.rounds) == 0 {
		return nil
	}
	p, chains := &l.parameters, len(l.rounds)
	recordBytes := unsafe.Sizeof(chainJob{}) + uintptr(p.steps)*unsafe.Sizeof(stepJob{})
	l.packed = l.packed[:0]
	for i := range chains {
		l.packed = append(l.packed, staging.Bytes(l.records[i : i+1])[:recordBytes]...)
	}
	if err := l.area.Flush(); err != nil {
		return err
	}
	words := chains
	if l.surveyed = surveys(callRounds); l.greedy && l.surveyed {
		words *= int(p.steps)
	}
	results, err := l.postChains(&p.records, words, l.packed)
	if err != nil {
		return err
	}
	l.results, p.results, p.chains = results.words, results.addr, uint32(chains)
	walk, survey := l.walkChains, l.surveyChains
	if l.greedy {
		walk, survey = l.walkGreedyChains, l.surveyGreedyChains
	}
	if !l.surveyed {
		return l.enqueueClusters(walk, chains, l.card.walkShape(callRounds, l.widest), unsafe.Pointer(p))
	}

	rows := int((p.steps-1)*p.sides + 1)
	if err := l.enqueueClusters(survey, chains*rows, l.card.geometry(callRounds*rows, 0, l.widest), unsafe.Pointer(p)); err != nil || l.greedy {
		return err
	}
	shape := l.card.geometry(0, chains, l.widest)
	// Blocks that start early only wait, in room that another lane could use.
	shape.overlapping = chains == callRounds
	return l.enqueueClusters(l.concludeChains, chains, shape, unsafe.Pointer(p))
}

// collect writes the verdicts, and leaves to the rules each chain that came to an unsound row.
func (l *lane) collect(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	if err := l.await(l.results); err != nil {
		return err
	}
	for chain, i := range l.rounds {
		round, drafts := &rounds[i], int(l.records[chain].drafts)
		kept, token := int(l.results[chain]>>32), uint32(l.results[chain])
		if l.greedy && l.surveyed {
			kept, token = followArgmax(round.Drafts[:drafts], l.results[chain*int(l.parameters.steps):])
		}
		if token == unsound {
			l.left = append(l.left, i)
		} else {
			writeVerdict(round, drafts, kept, int32(token), &verdicts[i])
		}
	}
	return nil
}

// followArgmax is the greedy rule.
func followArgmax(drafts []int32, best []uint64) (kept int, token uint32) {
	for kept < len(drafts) && best[kept] == uint64(drafts[kept]) {
		kept++
	}
	return kept, uint32(best[kept])
}

func (g *gpu) openLanes() error {
	module, err := g.loadModule(cudakernels.PTX())
	if err != nil {
		return err
	}
	for name, kernel := range map[string]*uintptr{
		"walk_chains": &g.walkChains, "survey_chains": &g.surveyChains, "conclude_chains": &g.concludeChains,
		"walk_greedy_chains": &g.walkGreedyChains, "survey_greedy_chains": &g.surveyGreedyChains,
	} {
		if *kernel, err = module.kernel(name); err != nil {
			return err
		}
		if err := g.call(g.setAttribute, *kernel, functionLargeClusters, 1); err != nil {
			return err
		}
	}
	for i := range g.lanes {
		if err := g.lanes[i].open(g); err != nil {
			return err
		}
	}
	var limit int32
	config := launchConfig{grid: [3]uint32{maxClusterBlocks, 1, 1}, block: [3]uint32{maxThreads, 1, 1}}
	err = g.call(g.largestCluster, uintptr(unsafe.Pointer(&limit)), g.walkChains, uintptr(unsafe.Pointer(&config)))
	g.card.clusterLimit = min(int(limit), maxClusterBlocks)
	return err
}

func (l *lane) enqueueClusters(kernel uintptr, clusters int, shape geometry, parameter unsafe.Pointer) error {
	return l.enqueue(kernel, launchShape{
		blocks: clusters * shape.clusterBlocks, threads: shape.threads, clusterBlocks: shape.clusterBlocks, overlapping: shape.overlapping,
	}, parameter)
}

// postChains puts a launch's records where its kernel can read them, and returns its pending results.
func (l *lane) postChains(to *records, results int, list []byte) (mapped, error) {
	to.mapped = 0
	if copy(staging.Bytes(to.within[:]), list) == len(list) {
		list = nil
	}
	posted, pending, err := l.post(list, results)
	if list != nil {
		to.mapped = posted
	}
	return pending, err
}
