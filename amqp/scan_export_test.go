package amqp

// HoldScans takes every turn of the long scans, as other scans might, until release is called.
func (s *Server) HoldScans() (release func()) {
	turns := s.broker.Scans
	for range cap(turns) {
		turns.Enter(nil)
	}
	return func() {
		for range cap(turns) {
			turns.Leave()
		}
	}
}
