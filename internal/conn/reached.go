package conn

// Reached is Addr, but through Sentinel it is where the last connection led, if that is known.
func (d *dialer) Reached() string {
	if last := d.ordinary.Load(); last != nil {
		return last.remote.String()
	}
	return d.Addr()
}
