package service

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

// dialDirect sends one batch on a new direct stream.
func (r *rig) dialDirect(record arrow.Record) net.Conn {
	conn, err := net.Dial("unix", r.socket)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(r.t, ipc.NewWriter(conn, ipc.WithSchema(record.Schema())).Write(record))
	return conn
}

func readFrame(t *testing.T, conn net.Conn) (message []byte, failed bool) {
	var length int32
	require.NoError(t, binary.Read(conn, binary.LittleEndian, &length))
	message = make([]byte, max(length, -length))
	_, err := io.ReadFull(conn, message)
	require.NoError(t, err)
	return message, length < 0
}

func readFirstAnswer(t *testing.T, conn net.Conn) []arrowio.Verdict {
	schema, _ := readFrame(t, conn)
	batch, _ := readFrame(t, conn)
	reader, err := ipc.NewReader(bytes.NewReader(append(schema, batch...)))
	require.NoError(t, err)
	defer reader.Release()
	require.True(t, reader.Next())
	return fixture.Verdicts(t, reader.Record())
}

// overfilling repeats one round until the verdicts are more than a socket holds.
func overfilling(t *testing.T) arrow.Record {
	const rows = 1000
	one := fixture.Record(t, line(strings.Repeat("a", 1000), 0, whole))
	var columns []arrow.Array
	for _, column := range one.Columns() {
		repeated, err := array.Concatenate(slices.Repeat([]arrow.Array{column}, rows), memory.DefaultAllocator)
		require.NoError(t, err)
		columns = append(columns, repeated)
	}
	return array.NewRecord(one.Schema(), columns, rows)
}

func TestADirectAnswerMayBeLargerThanTheSocket(t *testing.T) {
	verdicts := readFirstAnswer(t, newRig(t, nil).dialDirect(overfilling(t)))
	require.Len(t, verdicts, 1000)
	for _, v := range verdicts {
		require.Equal(t, []any{strings.Repeat("a", 1000), []int32{1, 2}}, []any{v.Request, v.Tokens})
	}
}

func TestADirectClientThatReadsNothingIsDropped(t *testing.T) {
	conn := newRig(t, func(c *config.Config) { c.Serve.Stall = 50 * time.Millisecond }).dialDirect(overfilling(t))
	require.Eventually(t, func() bool {
		_, err := conn.Write(nil)
		return err != nil
	}, time.Minute, 10*time.Millisecond)
}

func TestADirectStreamAnswersAndNamesTheCauseOfItsEnd(t *testing.T) {
	r := newRig(t, nil)
	silent, err := net.Dial("unix", r.socket)
	require.NoError(t, err)
	defer silent.Close()
	conn := r.dialDirect(fixture.Record(t, line("a", 0, whole)))
	assert.Equal(t, []int32{1, 2}, readFirstAnswer(t, conn)[0].Tokens)

	_, err = conn.Write([]byte("no Arrow at all"))
	require.NoError(t, err)
	cause, failed := readFrame(t, conn)
	assert.True(t, failed)
	assert.Contains(t, string(cause), "expected the start of a message")
	assert.Nil(t, r.verify(line("a", 1, whole))[0].Err)
}
