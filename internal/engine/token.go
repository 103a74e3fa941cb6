package engine

func (h *holder) Token() int64 { return (*Hold)(h).Token() }
