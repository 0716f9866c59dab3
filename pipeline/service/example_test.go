package service_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/service"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	cfg := config.Default()
	stage := must(pipeline.New(cfg))
	defer stage.Close()
	verifier := service.New(stage, cfg)
	defer verifier.Close(ctx)

	// The program's own services and options go on the same server.
	server := grpc.NewServer(verifier.ServerOptions()...)
	verifier.Register(server)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	client := must(flight.NewClientWithMiddleware(listener.Addr().String(),
		nil, nil, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer client.Close()
	results := must(client.DoAction(ctx, &flight.Action{Type: "open_session", Body: []byte(`{"session": "engine-0"}`)}))
	fmt.Printf("%s\n", must(results.Recv()).Body)
	// Output: {"session":"engine-0"}
}
