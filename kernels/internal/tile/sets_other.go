//go:build !amd64

package tile

func vectorSets() []*Set { return nil }
