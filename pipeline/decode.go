package pipeline

import (
	"sync/atomic"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/draftgate/draftgate/actors"
	"github.com/draftgate/draftgate/arrowio"
)

// cachedSchemas is enough for a caller that switches between a few sets of columns.
const cachedSchemas = 8

// decoderCache keeps the decoders of the latest schemas, so that each is examined, and warned about, once.
type decoderCache struct {
	latest atomic.Pointer[[]schemaDecoder]
	// regions, if set, stand in for the stage's.
	regions arrowio.Regions
}

type schemaDecoder struct {
	schema  *arrow.Schema
	decoder *arrowio.Decoder
}

// decoder finds the columns of these streams and, wherever there is one, the mask column.
func (s *Stage) decoder(cache *decoderCache, schema *arrow.Schema, streams arrowio.Stream) (*arrowio.Decoder, error) {
	var known []schemaDecoder
	if latest := cache.latest.Load(); latest != nil {
		known = *latest
	}
	for _, k := range known {
		if k.schema.Equal(schema) {
			return k.decoder, nil
		}
	}
	if arrowio.HasMask(schema) {
		streams |= arrowio.Masks
	}
	regions := cache.regions
	if regions == nil {
		regions = s.regions
	}
	decoder, err := arrowio.NewDecoder(schema, streams, arrowio.DecodeOptions{
		Regions: regions,
		Warn:    func(message string) { s.log.Warn().Msg(message) },
	})
	if err != nil {
		return nil, err
	}
	// The list is replaced and never changed, so its readers need no lock.
	kept := known[:min(len(known), cachedSchemas-1)]
	latest := append([]schemaDecoder{{schema, decoder}}, kept...)
	cache.latest.Store(&latest)
	return decoder, nil
}

// isRecorded reports whether a schema is that of a recording, of any version.
func isRecorded(schema *arrow.Schema) bool {
	return schema.Metadata().FindKey("draftgate.recording.version") >= 0
}

func (s *Stage) decode(cache *decoderCache, record arrow.Record, streams arrowio.Stream) (actors.Input, arrowio.IDType, error) {
	decoder, err := s.decoder(cache, record.Schema(), streams)
	if err != nil {
		return actors.Input{}, 0, err
	}
	batch, err := decoder.Decode(record)
	if err != nil {
		return actors.Input{}, 0, err
	}
	in := actors.Input{
		Entries:     batch.Entries,
		Streams:     decoder.Streams(),
		Bytes:       batch.Bytes,
		CopiedBytes: batch.Bytes - batch.ColumnBytes,
		Recorded:    isRecorded(record.Schema()),
		Owner:       batch,
	}
	return in, decoder.IDType(), nil
}
