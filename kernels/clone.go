package kernels

// Clone returns a copy that can be committed to while the original is still being read.
func (r *Request) Clone() *Request {
	clone := *r
	clone.History.unshare()
	return &clone
}
