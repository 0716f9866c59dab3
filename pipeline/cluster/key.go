package cluster

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// fleetKey admits the nodes that have the same token. It is a hash, as the cluster's transport is not encrypted.
type fleetKey string

const keyHeader = "draftgate-fleet-key"

func deriveKey(token string) fleetKey {
	return fleetKey(fmt.Sprintf("%x", sha256.Sum256([]byte(keyHeader+token))))
}

func (k fleetKey) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{keyHeader: string(k)}, nil
}

func (fleetKey) RequireTransportSecurity() bool { return false }

func (k fleetKey) admit(ctx context.Context, _ *tap.Info) (context.Context, error) {
	given := metadata.ValueFromIncomingContext(ctx, keyHeader)
	if len(given) != 1 || subtle.ConstantTimeCompare([]byte(given[0]), []byte(k)) != 1 {
		return ctx, status.Error(codes.Unauthenticated, "expected a node with this fleet's token")
	}
	return ctx, nil
}
