//go:build !amd64 && !arm64

package tile

func vectorSets() []*Set { return nil }
