package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

func onLoopback() config.Config {
	cfg := fixture.Config()
	cfg.Serve.Listen = []string{"127.0.0.1:0"}
	return cfg
}

func get(t *testing.T, url, token string) (int, string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(page)
}

func TestMetricsHealthAndProfiles(t *testing.T) {
	cfg := onLoopback()
	cfg.Serve.Metrics = "127.0.0.1:0"
	cfg.Serve.Pprof = "127.0.0.1:0"
	cfg.Serve.TokenFile = fixture.File(t, "secret")
	s, err := Start(cfg, zerolog.Nop())
	require.NoError(t, err)
	fixture.Verify(t, s.stage,
		`{"request_id": "a", "round": 0, "temperature": 0, "draft_tokens": [1, 1], "logits": [[0, 9], [9, 0], [0, 0]]}`,
		`{"request_id": "b", "round": 1, "draft_tokens": [], "logits": []}`)

	_, page := get(t, "http://"+s.Addresses().Metrics+"/metrics", "secret")
	for _, line := range []string{
		"spec_decode_num_drafts_total 1", "spec_decode_num_draft_tokens_total 2", "spec_decode_num_accepted_tokens_total 1",
		`spec_decode_num_accepted_tokens_per_pos_total{position="0"} 1`,
		`spec_decode_num_accepted_tokens_per_pos_total{position="1"} 0`,
		`errors_total{code="unknown_request"} 1`, "live_requests 1", `queue_bytes{stream="drafts"} 0`,
		"batch_latency_seconds_count 1", "device_failovers_total 0",
	} {
		assert.Contains(t, page, "\ndraftgate_"+line+"\n")
	}
	for token, expected := range map[string]int{"secret": http.StatusOK, "guess": http.StatusUnauthorized} {
		code, _ := get(t, "http://"+s.Addresses().Pprof+"/debug/pprof/heap", token)
		assert.Equal(t, expected, code)
	}

	conn, err := grpc.NewClient(strings.TrimPrefix(s.Addresses().Flight[0], "grpc://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	watch, err := grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	before, err := watch.Recv()
	require.NoError(t, err)
	require.NoError(t, s.Shutdown())
	after, _ := watch.Recv()
	assert.Equal(t, "SERVING NOT_SERVING", before.GetStatus().String()+" "+after.GetStatus().String())
}

// The rule is checked before anything is bound, so this test binds nothing.
func TestAnAddressBeyondLoopbackNeedsATokenOrConsent(t *testing.T) {
	for _, address := range []string{":8815", "0.0.0.0:8815", "[::]:8815"} {
		s := &Server{config: onLoopback()}
		_, err := s.resolve("serve.listen", address)
		assert.ErrorContains(t, err, "beyond loopback")
		s.config.Serve.Unprotected = true
		_, err = s.resolve("serve.listen", address)
		assert.NoError(t, err)
		_, err = (&Server{token: "secret"}).resolve("serve.listen", address)
		assert.NoError(t, err)
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	first, err := listenUnix("s")
	require.NoError(t, err)
	info, err := os.Stat("s")
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())
	_, err = listenUnix("s")
	require.ErrorContains(t, err, "in use")
	first.SetUnlinkOnClose(false)
	require.NoError(t, first.Close())
	second, err := listenUnix("s")
	require.NoError(t, err)
	require.NoError(t, second.Close())

	require.NoError(t, os.WriteFile("s", nil, 0o600))
	_, err = listenUnix("s")
	require.Error(t, err)
	assert.FileExists(t, "s")
}

func TestAFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for cause, change := range map[string]func(*config.Serve){
		"serve.metrics":  func(s *config.Serve) { s.Metrics = taken.Addr().String() },
		"expected HOST":  func(s *config.Serve) { s.Listen = []string{"8815"} },
		"holds no token": func(s *config.Serve) { s.TokenFile = fixture.File(t, " ") },
		"expected etcd:": func(s *config.Serve) { s.Cluster = "127.0.0.1" },
		"cannot be sent ": func(s *config.Serve) {
			s.Cluster = "etcd://" + taken.Addr().String()
			s.Advertise = ":1"
		},
	} {
		cfg := onLoopback()
		cfg.Serve.Record = filepath.Join(t.TempDir(), "saved")
		change(&cfg.Serve)
		_, err := Start(cfg, zerolog.Nop())
		assert.ErrorContains(t, err, cause)
		assert.NoFileExists(t, filepath.Join(cfg.Serve.Record, "drafts.arrow"), cause)
	}
}

func TestShutdownDoesNotWaitForARoundThatNeverEnds(t *testing.T) {
	cfg := onLoopback()
	cfg.Serve.Drain = 10 * time.Millisecond
	running := make(chan struct{})
	release := make(chan struct{})
	defer close(release)
	stage := fixture.Stage(t, cfg, pipeline.WithObserver(pipeline.Observer{Launch: func(string, int, time.Duration) {
		close(running)
		<-release
	}}))
	round := fixture.Record(t, `{"request_id": "a", "round": 0, "draft_tokens": [], "logits": [[0, 9]]}`)
	go func() { _, _ = stage.Verify(context.Background(), round) }()
	<-running

	s := &Server{config: cfg, stage: stage, health: health.NewServer(), grpc: grpc.NewServer()}
	assert.ErrorContains(t, s.Shutdown(), "no verdict after serve.drain")
}
