// Package kernels holds the values of one verification step: the [Round] that
// goes in, the [Verdict] that comes out, and the [Request] that carries
// settings, generator and history from one round to the next.
//
// To verify a round, open a device with package device and call its Verify.
// The packages below this one are for people who add a device: rowop defines
// the row operations and their arithmetic, rules drives them, and the others
// hold the row kernels of each kind of hardware.
package kernels
