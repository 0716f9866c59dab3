package pipeline_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func ExampleStage_Verify() {
	stage := must(pipeline.New(config.Default()))
	defer stage.Close()

	schema := arrow.NewSchema([]arrow.Field{
		{Name: "request_id", Type: arrow.BinaryTypes.String},
		{Name: "round", Type: arrow.PrimitiveTypes.Int64},
		{Name: "temperature", Type: arrow.PrimitiveTypes.Float32},
		{Name: "draft_tokens", Type: arrow.ListOf(arrow.PrimitiveTypes.Int32)},
		{Name: "logits", Type: arrow.ListOf(arrow.FixedSizeListOf(3, arrow.PrimitiveTypes.Float32))},
	}, nil)
	rounds, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(`[{
		"request_id": "a", "round": 0, "temperature": 0,
		"draft_tokens": [1, 1], "logits": [[0, 9, 0], [0, 0, 9], [9, 0, 0]]
	}]`))
	defer must(rounds, err).Release()

	verdicts := must(stage.Verify(context.Background(), rounds))
	defer verdicts.Release()
	fmt.Println(verdicts.ColumnName(2), verdicts.Column(2), verdicts.ColumnName(3), verdicts.Column(3))
	// Output: tokens [[1 2]] accepted [1]
}
