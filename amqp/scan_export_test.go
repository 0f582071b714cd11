package amqp

import "github.com/runnel/runnel/amqp/internal/broker"

// HoldScans takes every turn of the long scans, as other scans might, until release is called.
func (s *Server) HoldScans() (release func()) {
	for range broker.MaxScans() {
		s.broker.BeginScanUnless(nil)
	}
	return func() {
		for range broker.MaxScans() {
			s.broker.EndScan()
		}
	}
}
