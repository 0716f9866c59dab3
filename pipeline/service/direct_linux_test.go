package service

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

func TestADirectStreamAnswersAndNamesTheCauseOfItsEnd(t *testing.T) {
	r := newRig(t, nil)
	silent, err := net.Dial("unix", r.socket)
	require.NoError(t, err)
	defer silent.Close()
	conn, err := net.Dial("unix", r.socket)
	require.NoError(t, err)
	defer conn.Close()
	frame := func() (message []byte, failed bool) {
		var length int32
		require.NoError(t, binary.Read(conn, binary.LittleEndian, &length))
		message = make([]byte, max(length, -length))
		_, err := io.ReadFull(conn, message)
		require.NoError(t, err)
		return message, length < 0
	}

	record := fixture.Record(t, line("a", 0, whole))
	require.NoError(t, ipc.NewWriter(conn, ipc.WithSchema(record.Schema())).Write(record))
	schema, _ := frame()
	batch, _ := frame()
	reader, err := ipc.NewReader(bytes.NewReader(append(schema, batch...)))
	require.NoError(t, err)
	defer reader.Release()
	require.True(t, reader.Next())
	assert.Equal(t, []int32{1, 2}, fixture.Verdicts(t, reader.Record())[0].Tokens)

	_, err = conn.Write([]byte("no Arrow at all"))
	require.NoError(t, err)
	cause, failed := frame()
	assert.True(t, failed)
	assert.Contains(t, string(cause), "expected the start of a message")
	assert.Nil(t, r.verify(line("a", 1, whole))[0].Err)
}
