//go:build !race

package cpu

func noteRead([]byte)  {}
func noteWrite([]byte) {}
